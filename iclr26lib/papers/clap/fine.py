"""The fine stage: zoom in on the keypoint, and read the exact pose from colour, depth and 3D position."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclr26lib.conventions import check_counts, evaluating, half_precision, seeded
from iclr26lib.data.demonstrations import Demo
from iclr26lib.errors import InputError
from iclr26lib.models.training import Phase, train
from iclr26lib.papers.clap.views import AXES, Cube, draw, heatmaps, peak, render, together
from iclr26lib.papers.clap.words import Lexicon, Reader, mlp

PATCH, ANGLES = 4, 72


class Layer(nn.Module):
    """Attention and an MLP, over the tokens of (groups, tokens, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out, self.mlp = (
            nn.Linear(width, 3 * width),
            nn.Linear(width, width),
            mlp(width, 2 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(F.layer_norm(x, x.shape[2:])).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(F.layer_norm(x, x.shape[2:]))


class Refiner(nn.Module):
    """A small multi-view transformer, after RVT-2. Without `geometry` it sees colour alone."""

    waves: Tensor

    def __init__(
        self,
        lexicon: Lexicon,
        size: int = 32,
        zoom: float = 4.0,
        width: int = 48,
        depth: int = 1,
        geometry: bool = True,
        ordered: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_counts(size=size, width=width, depth=depth)
        if size % PATCH or width % 2 or not zoom > 0:
            raise InputError(f"size must be a multiple of {PATCH}, width even, and zoom above 0")
        self.size, self.zoom, self.geometry = size, zoom, geometry
        with seeded(seed):
            self.reader, self.pointing = Reader(lexicon, width, ordered), nn.Linear(width, width)
            self.colour, self.depth = (nn.Conv2d(n, width, 2 * PATCH, PATCH, PATCH // 2) for n in (4, 1))
            self.register_buffer("waves", 2 * torch.randn(3, width))
            self.slots = nn.Parameter(0.2 * torch.randn(3, (size // PATCH) ** 2, width))
            self.within, self.across = (nn.Sequential(*(Layer(width) for _ in range(depth))) for _ in range(2))
            self.mix = nn.Conv2d(width, width, 3, padding=1)
            self.heat, self.pose = mlp(width, 2 * width, PATCH**2), mlp(3 * width, 2 * width, ANGLES + 2)

    def forward(self, views: Tensor, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each view's heatmap as log-probabilities, (n, 3, size, size), and its patches' features."""
        n, side, text = len(views), self.size // PATCH, self.reader(sentences)
        pixels = views.flatten(0, 1).permute(0, 3, 1, 2)
        seen = pixels[:, 7:]
        with half_precision(views.device):
            # The 3D-aware representation: colour in the light of the sentence, then depth, then each patch's position.
            x = F.gelu(self.colour(torch.cat([2 * pixels[:, :3] - seen, seen], 1)))
            x = x * (1 + 0.2 * self.pointing(text)).repeat_interleave(3, 0)[..., None, None]
            if self.geometry:
                x = x + F.gelu(self.depth(2 * (pixels[:, 6:7] + seen)))
                xyz = F.avg_pool2d(pixels[:, 3:6], PATCH) / (F.avg_pool2d(seen, PATCH) + 1e-3)
                x = x + 0.3 * (xyz.permute(0, 2, 3, 1) @ self.waves).sin().permute(0, 3, 1, 2)
            x = (x + self.mix(x)).flatten(2).mT.unflatten(0, (n, 3)) + self.slots + 0.3 * text[:, None, None]
            x = self.within(x.flatten(0, 1)).reshape(n, 3 * side**2, -1)
            x = self.across(torch.cat([x, text[:, None]], 1))[:, :-1].reshape(3 * n, side, side, -1)
            logits = F.pixel_shuffle(self.heat(x).permute(0, 3, 1, 2), PATCH).float()
        return logits.reshape(n, 3, -1).log_softmax(2).view(n, 3, self.size, self.size), x.float()

    def read_pose(self, features: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """From the features at a point: the logits of 72 angles, and of closed or open."""
        at = q[:, AXES].flip(2).reshape(-1, 1, 1, 2)
        there = F.grid_sample(features.permute(0, 3, 1, 2), at, padding_mode="border", align_corners=False)
        return self.pose(there.reshape(len(q), -1)).split([ANGLES, 2], 1)

    def act(
        self, clouds: Sequence[Tensor], keypoints: Tensor, sentences: Sequence[str]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The poses (n, 5), with positions in the cube's units. Also the zoomed views, and their heatmaps."""
        with evaluating(self):
            views = render(clouds, self.size, keypoints := keypoints.to(self.waves), self.zoom)
            logp, features = self(views, sentences)
            angle, grip = self.read_pose(features, q := peak(logp))
        yaw = (angle.argmax(1, True) * 360 / ANGLES + 180) % 360 - 180
        return torch.cat([q / self.zoom + keypoints, yaw, grip.argmax(1, True)], 1).cpu(), views.cpu(), logp.exp().cpu()

    def fit(
        self,
        demos: Sequence[Demo],
        cube: Cube,
        phase: Phase,
        noise: float = 0.1,
        turn: float = 45.0,
        recolour: float = 0.5,
    ) -> Tensor:
        """Train on crops that miss the true keypoint by up to `noise`, turned by up to `turn` degrees.

        The share `recolour` of them have some colour channels inverted, so that a new colour is no surprise.
        """
        pairs = [(demo.plan[f.step], f) for demo in demos for f in demo.frames if f.step >= 0]
        if not pairs or not 0 <= noise * self.zoom < 1:
            raise InputError("Training needs a demonstration with an action, and noise that keeps it inside the crop")
        actions = torch.from_numpy(np.array([frame.action for _, frame in pairs])).to(self.waves)
        keypoints, reach = cube.target(actions[:, :3].cpu().numpy()), 2**0.5 * (1 / self.zoom + noise)
        clouds = [cube.points(f.cloud) - F.pad(at, (0, 3)) for (_, f), at in zip(pairs, keypoints, strict=True)]
        clouds = [cloud[cloud[:, :3].abs().amax(1) <= reach] for cloud in clouds]  # no crop can see the rest

        def loss(rows: Tensor) -> Tensor:
            points, counts = together([clouds[row] for row in rows.tolist()], actions.device)
            owner = torch.repeat_interleave(counts, output_size=len(points))
            draws = (2 * torch.rand(len(rows), 4) - 1).to(actions)
            q, yaw = self.zoom * noise * draws[:, :3], turn * draws[:, 3]
            cos, sin = (self.zoom * f(yaw.deg2rad())[owner] for f in (torch.cos, torch.sin))
            x, y, z = points[:, :3].T
            points[:, :3] = torch.stack([cos * x - sin * y, sin * x + cos * y, self.zoom * z], 1) + q[owner]
            inverted = ((torch.rand(len(rows), 3) < 0.5) & (torch.rand(len(rows), 1) < recolour)).to(q)
            points[:, 3:] = (inverted[owner] - points[:, 3:]).abs()
            logp, features = self(draw(points, counts, self.size), [pairs[row][0] for row in rows.tolist()])
            angle, grip = self.read_pose(features, q)
            off = (torch.arange(ANGLES).to(q) * 360 / ANGLES - (actions[rows, 3] + yaw)[:, None] + 180) % 360 - 180
            return (
                -(heatmaps(q, self.size) * logp).sum((2, 3)).mean()
                + F.cross_entropy(angle, (-0.5 * (off / 5) ** 2).softmax(1))  # blurred over a bin on each side
                + F.cross_entropy(grip, actions[rows, 4].long())
            )

        return train(self, self.parameters(), loss, len(pairs), phase)
