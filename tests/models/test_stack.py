import copy

import pytest
import torch
from torch import nn

from iclr26lib import InputError
from iclr26lib.conventions import generator, seeded
from iclr26lib.models.stack import train_stack, warmup_cosine

STEPS, RATES, DECAYS = 12, [1e-2, 3e-2, 1e-2], [0.1, 0.1, 1.0]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def loss(model, x, y):
    return (model(x) - y).square().mean()


def stack(*extra, device="cpu"):
    with seeded(0):
        models = [nn.Sequential(nn.Linear(3, 5), nn.Tanh(), *copy.deepcopy(extra), nn.Linear(5, 1)) for _ in RATES]
    return [model.to(device, torch.float64) for model in models]


def batch(step):
    x = torch.randn(3, 8, 3, generator=generator(step), dtype=torch.float64)
    return x, x.prod(-1, keepdim=True) * torch.tensor([1, 10, 0.1])[:, None, None]  # clipping binds for some only


@pytest.mark.parametrize("device", DEVICES)
def test_equals_a_loop_with_torch_adamw(device):
    models = stack(nn.BatchNorm1d(5), device=device)
    for model in models:
        model[0].bias.requires_grad_(False)
    alone = copy.deepcopy(models)
    losses = train_stack(
        models, loss, batch, steps=STEPS, lr=RATES, schedule=warmup_cosine, weight_decay=DECAYS, clip=1
    )
    for m, (model, lr) in enumerate(zip(alone, RATES, strict=True)):
        optimiser = torch.optim.AdamW(model.parameters(), lr, weight_decay=DECAYS[m])
        for step in range(STEPS):
            optimiser.param_groups[0]["lr"] = lr * warmup_cosine(step / STEPS)
            optimiser.zero_grad()
            value = loss(model, *(tensor[m].to(device) for tensor in batch(step)))
            value.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            assert losses[step, m].item() == pytest.approx(value.item(), rel=1e-9)
        torch.testing.assert_close(models[m].state_dict(), model.state_dict(), rtol=1e-9, atol=1e-10)


def test_dropout_follows_the_seed_and_not_the_global_stream():
    before = torch.get_rng_state()
    a, b, c = (train_stack(stack(nn.Dropout()), loss, batch, steps=3, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), before)


def test_divergence_is_named_and_changes_no_model():
    models = stack()
    before = copy.deepcopy([model.state_dict() for model in models])
    poison = torch.tensor([1, torch.nan, 1])[:, None, None]
    with pytest.raises(InputError, match=r"models \[1\]"):
        train_stack(models, loss, lambda step: [poison * tensor for tensor in batch(step)], steps=2)
    torch.testing.assert_close([model.state_dict() for model in models], before)


def test_mismatches():
    with pytest.raises(InputError, match="same parameters"):
        train_stack([nn.Linear(3, 1), nn.Linear(3, 2)], loss, batch, steps=1)
    with pytest.raises(InputError, match="plain attribute"):
        train_stack([stack(nn.Dropout(p))[0] for p in (0.1, 0.2, 0.2)], loss, batch, steps=1)
    with pytest.raises(InputError, match="2 learning rates for 3"):
        train_stack(stack(), loss, batch, steps=1, lr=[1, 2])
    with pytest.raises(InputError, match="first axis"):
        train_stack(stack()[:2], loss, batch, steps=1)
