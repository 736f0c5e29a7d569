"""Demonstrations of a robot's key frames, with a sentence for each, and a reader's own from a folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iclr26lib.data.arrays import read_arrays
from iclr26lib.errors import InputError

WIDEST = 10  # metres


def check_cloud(cloud: np.ndarray) -> None:
    if np.ndim(cloud) != 2 or np.shape(cloud)[1] != 6 or not len(cloud):
        raise InputError(
            f"A scene is one or more points of x, y, z, red, green and blue; got the shape {np.shape(cloud)}"
        )
    if not np.isfinite(cloud).all() or cloud[:, 3:].min() < 0 or cloud[:, 3:].max() > 1:
        raise InputError("A scene's points must be finite, with colours from 0 to 1")


@dataclass(frozen=True, eq=False)
class Frame:
    """What the robot saw, and what it should do next. Lengths are in metres, and z is up."""

    cloud: np.ndarray  # (points, 6)
    gripper: np.ndarray  # (3,)
    objects: np.ndarray  # (steps of the plan, 3): where the object of each step is now, or NaN if it is not known
    last: int = -1  # the step that was tried last
    step: int = -1  # the step to do now. With -1, the frame only shows where things are.
    action: np.ndarray | None = None  # (5,): the next key pose's x, y, z, yaw in degrees, and 1 for open


@dataclass(frozen=True, eq=False)
class Demo:
    """A task, a sentence for each of its steps, and its frames."""

    task: str
    plan: tuple[str, ...]
    frames: tuple[Frame, ...]

    def __post_init__(self) -> None:
        if not self.frames or not self.plan or not all(text.strip() for text in (self.task, *self.plan)):
            raise InputError("A demonstration needs a task, one or more steps, none of them blank, and a frame")
        for frame in self.frames:
            check_cloud(frame.cloud)
            steps, objects = range(-1, len(self.plan)), np.asarray(frame.objects, float)
            if frame.last not in steps or frame.step not in steps or (frame.step < 0) != (frame.action is None):
                raise InputError("A frame's steps must be in the plan, and it needs a step if it has an action")
            if (
                objects.shape != (len(self.plan), 3)
                or not (np.isfinite(objects).all(1) | np.isnan(objects).all(1)).all()
            ):
                raise InputError("objects must have an x, y and z for each step, or three NaN")
            pose = np.zeros(5) if frame.action is None else np.asarray(frame.action)
            if (
                (np.shape(frame.gripper), pose.shape) != ((3,), (5,))
                or pose[4] not in (0, 1)
                or not np.isfinite([*pose, *frame.gripper]).all()
            ):
                raise InputError("A gripper is x, y and z. An action is those, a yaw in degrees, and 1 for open or 0.")


def _demo(found: dict[str, np.ndarray]) -> Demo:
    xyz, rgb, count = found["xyz"], found["rgb"], len(found["xyz"])
    if xyz.ndim != 3 or xyz.shape != rgb.shape or not xyz.size:
        raise InputError(
            f"xyz and rgb must both be (key frames, points, 3), and not empty; got {xyz.shape} and {rgb.shape}"
        )
    if any(found[name].dtype.kind not in "US" or found[name].ndim != 1 for name in ("task", "step")):
        raise InputError("task and step must each hold one text for each key frame")
    if len(set(found["task"].tolist())) > 1:
        raise InputError("task must be the same in every row. Save each demonstration in a file of its own.")
    if (extent := np.ptp(xyz, axis=(0, 1)).max()) > WIDEST:
        raise InputError(f"the scene is {extent:.0f} across, and lengths must be in metres")
    clouds = np.concatenate([xyz, rgb / (255 if rgb.dtype == np.uint8 or rgb.max() > 1 else 1)], 2).astype(np.float32)
    task, plan = (
        [t.decode(errors="replace") if isinstance(t, bytes) else t for t in found[name].tolist()]
        for name in ("task", "step")
    )
    objects = found.get("objects", np.full((count, count, 3), np.nan))
    frames = [Frame(clouds[t], found["gripper"][t], objects[t], t - 1, t, found["action"][t]) for t in range(count)]
    demo = Demo(task[0], tuple(plan), tuple(frames))
    if np.allclose(found["action"][:, :3], found["gripper"]):
        raise InputError("each action is where the gripper already is. It must be the *next* key pose.")
    return demo


def read_demos(folder: str | Path) -> list[Demo]:
    """An .npz file for each, with a row for each key frame: `xyz`, `rgb`, `gripper`, `action`, `task` and `step`.

    `objects`, (key frames, steps, 3), may be added, for every step or for none.
    """
    demos, texts = [], ("task", "step")
    for path in sorted(Path(folder).expanduser().glob("[!.]*.npz")):
        found = read_arrays(path, "xyz", "rgb", "gripper", "action", *texts, optional=["objects"], text=texts)
        try:
            demos.append(_demo(found))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    if not demos:
        raise InputError(f"{folder} is not a folder of .npz files")
    return demos
