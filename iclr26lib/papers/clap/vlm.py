"""Both rounds in one vision-language model, as in the paper: it writes its answers as text, with pixels for points."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from iclr26lib.conventions import check_counts
from iclr26lib.data.chats import Chat
from iclr26lib.data.demonstrations import Demo, Frame
from iclr26lib.errors import InputError
from iclr26lib.models.encoded import Encoder
from iclr26lib.models.llava import Llava, fit, reply
from iclr26lib.models.training import Phase
from iclr26lib.papers.clap.coarse import Decision
from iclr26lib.papers.clap.planning import MOST_STEPS, Plan
from iclr26lib.papers.clap.views import Cube, lift, picture, project, render

POINT = r"\s*".join([r"\((\d{1,4}),\s*(\d{1,4})\)"] * 3)
AT_ONCE = 16


def write_point(q: Tensor, size: int) -> str:
    return " ".join(f"({u},{v})" for u, v in project(q, size).tolist())


def write_answer(decision: Decision, plan: Plan, size: int) -> str:
    """The chain, in the paper's order: objects, step, keypoint."""
    objects = "; ".join(write_point(q, size) for q in decision.objects)
    return f"Objects: {objects}\nStep: {_line(plan[decision.step])}\nKeypoint: {write_point(decision.keypoint, size)}"


def _line(text: str) -> str:
    return " ".join(text.split())


def read_answer(text: str, plan: Plan, last: int, size: int) -> Decision | None:
    """None if it is malformed, or its step is not in the plan. Of equal sentences, the one nearest to next is meant."""
    if not (parts := re.fullmatch(r"\s*Objects:(.*)\nStep:(.*)\nKeypoint:(.*)\s*", text)):
        return None
    points = [re.fullmatch(POINT, piece.strip()) for piece in (*parts[1].split(";"), parts[3])]
    steps = [k for k, sentence in enumerate(plan) if _line(sentence) == _line(parts[2])]
    pixels = torch.tensor([[*map(int, point.groups())] for point in points if point])
    if not steps or len(pixels) < len(points) or pixels.max() >= size:
        return None
    q = lift(pixels.view(-1, 3, 2), size)
    return Decision(q[:-1], min(steps, key=lambda k: abs(k - last - 0.9)), q[-1])


class VLMPlanner:
    """A `Planner` and a `Pointer`, on a model from `load_llava`. Give the model a LoRA first, to train only that."""

    def __init__(self, model: Llava, encode: Encoder, size: int = 64, longest: int = 256) -> None:
        check_counts(size=size, longest=longest)
        self.model, self.encode, self.size, self.longest = model, encode, size, longest

    def mosaic(self, cloud: Tensor) -> Tensor:
        """The three views as one square picture, with a blank quarter."""
        top, front, right = picture(render([cloud], self.size)[0])
        return torch.cat([torch.cat([top, torch.ones_like(top)], 1), torch.cat([front, right], 1)]).permute(2, 0, 1)

    def round_one(self, task: str, answer: str = "") -> Chat:
        return Chat(None, [(f"List the steps of this task, one to a line: {task}", answer)])

    def round_two(self, cloud: Tensor, plan: Plan, last: int, answer: str = "") -> Chat:
        question = f"Plan: {'; '.join(plan)}\nLast step: {plan[last] if last >= 0 else 'none'}\nWhat is next?"
        return Chat(self.mosaic(cloud), [(question, answer)])

    def lesson(self, plan: Plan, frame: Frame, cube: Cube) -> Chat:
        """Round 2 in full or, for a frame with no action, only where its things are."""
        cloud, objects = cube.points(frame.cloud), cube.target([frame.gripper, *frame.objects])
        known = ~objects[:, 0].isnan()
        if frame.action is None:
            turns = zip(("the gripper", *plan), objects, known, strict=True)
            return Chat(
                self.mosaic(cloud), [(f"Where is {name}?", write_point(q, self.size)) for name, q, ok in turns if ok]
            )
        distinct = torch.tensor(list(dict.fromkeys(map(tuple, objects[known].tolist()))))
        answer = write_answer(Decision(distinct, frame.step, cube.target(frame.action[:3])), plan, self.size)
        return self.round_two(cloud, plan, frame.last, answer)

    def fit(self, demos: Sequence[Demo], plans: Sequence[tuple[str, Plan]], cube: Cube, phase: Phase) -> Tensor:
        """Next-token loss on a mix of trajectories, object positions and language plans. Returns each update's."""
        chats = [self.round_one(task, "\n".join(map(_line, plan))) for task, plan in plans]
        chats += [self.lesson(demo.plan, frame, cube) for demo in demos for frame in demo.frames]
        if not chats:
            raise InputError("Training needs a demonstration or a plan")
        return fit(self.model, self.encode(chats), phase)

    def say(self, chats: Sequence[Chat]) -> list[str]:
        parts = (self.encode(chats[start : start + AT_ONCE]) for start in range(0, len(chats), AT_ONCE))
        return [self.encode.read(ids) for part in parts for ids in reply(self.model, part, self.longest)]

    def plan(self, tasks: Sequence[str]) -> list[Plan]:
        said = self.say([self.round_one(task) for task in tasks])
        return [
            tuple(line.strip() for line in text.split("\n") if re.search(r"\w", line))[:MOST_STEPS] for text in said
        ]

    def decide(self, clouds: Sequence[Tensor], plans: Sequence[Plan], last: Sequence[int]) -> list[Decision | None]:
        said = self.say([self.round_two(*one) for one in zip(clouds, plans, last, strict=True)])
        return [read_answer(*one, self.size) for one in zip(said, plans, last, strict=True)]
