"""`film`: one figure, changed from frame to frame, as the pictures of an animation."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

T = TypeVar("T")


def film(fig: Figure, update: Callable[[T], object], moments: Iterable[T], rest: int = 5) -> list[Image.Image]:
    """A picture of `fig` after each `update(moment)`, for `explore` to play. The last is held for `rest` more frames.

    The layout is worked out once, so the axes stand still, and a frame costs a fraction of a new figure.
    """
    fig.set_dpi(100)
    canvas, pictures = FigureCanvasAgg(fig), []
    for moment in moments:
        update(moment)
        canvas.draw()
        fig.set_layout_engine("none")
        pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return pictures + pictures[-1:] * rest
