"""Generated chairs, tables and cabinets, made of cuboids with names and colours. x is to the right, y up, z back."""

from collections.abc import Sequence

import numpy as np

from iclr26lib.conventions import check_counts
from iclr26lib.data.clouds import Cloud, Shape
from iclr26lib.errors import unknown

PAINTS = {
    "red": (0.84, 0.2, 0.15),
    "yellow": (0.93, 0.78, 0.2),
    "green": (0.1, 0.62, 0.4),
    "blue": (0.15, 0.42, 0.8),
    "black": (0.15, 0.15, 0.15),
}
STYLES = (
    *("stool on legs", "stool on a column", "chair on legs", "chair on panels", "chair on a column"),
    *("armchair on legs", "armchair on panels", "table on legs", "table on panels", "table on a column"),
    *("shelved table on panels", "cabinet", "shelved cabinet"),
)
HELD_OUT = ("armchair on a column", "shelved table on legs", "stool on panels")  # known parts, put together anew
GROUPS = {"leg": "base", "panel": "base", "column": "base", "foot": "base"}  # the coarse parts; any other is its own

Span = tuple[float, float]
Cuboid = tuple[str, Span, Span, Span]


def _cuboids(style: str, rng: np.random.Generator) -> list[Cuboid]:
    u, table = rng.uniform, "table" in style or "cabinet" in style
    w, d, h = (u(0.55, 1), u(0.35, 0.7), u(0.7, 1.4)) if table else (u(0.4, 0.65), u(0.4, 0.6), u(0.55, 1))
    slab, post = u(0.12, 0.24), u(0.13, 0.24)
    inset = 0 if "cabinet" in style else u(0, 0.12)
    x, z = w - inset, d - inset
    sides, ends = {"left": (-x, post - x), "right": (x - post, x)}, {"front": (-z, post - z), "rear": (z - post, z)}
    parts: list[Cuboid] = [("top" if table else "seat", (-w, w), (h, h + slab), (-d, d))]
    if style.endswith("legs"):
        parts += [(f"{end} {side} leg", sides[side], (0, h), ends[end]) for end in ends for side in sides]
    elif style.endswith("column"):
        foot, r = u(0.6, 0.95) * min(w, d), 0.7 * post
        parts += [("foot", (-foot, foot), (0, slab), (-foot, foot)), ("column", (-r, r), (slab, h), (-r, r))]
    else:
        parts += [(f"{side} panel", span, (0, h), (-z, z)) for side, span in sides.items()]
    if "cabinet" in style:
        parts.append(("floor", (post - x, x - post), (0, slab), (-z, z)))
    if "shelved" in style:
        level = u(0.35, 0.55) * h
        parts.append(("shelf", (post - x, x - post), (level, level + 0.7 * slab), (-z, z)))
    if "chair" in style:
        parts.append(("back", (-w, w), (h + slab, h + slab + u(0.55, 1)), (d - slab, d)))
    if "armchair" in style:
        rise, reach = (h + slab, h + slab + u(0.2, 0.4)), (u(0, 0.3) - d, d - slab)
        parts += [("left arm", (-w, post - w), rise, reach), ("right arm", (w - post, w), rise, reach)]
    return parts


def _shape(style: str, points: int, rng: np.random.Generator) -> Shape:
    cuboids = _cuboids(style, rng)
    names, spans = tuple(name for name, *_ in cuboids), np.array([spans for _, *spans in cuboids])  # (parts, 3, 2)
    size = spans[..., 1] - spans[..., 0]
    area = (size.prod(1, keepdims=True) / size).ravel()  # of the faces across each axis
    part, axis = np.divmod(rng.choice(len(area), points, p=area / area.sum()), 3)
    where, face = rng.random((points, 3)), rng.integers(2, size=points)
    where[np.arange(points), axis] = face
    corners = 2 * len(names)  # two of each part's corners are among the points, so that its box is exact
    part[:corners], face[:corners] = np.divmod(np.arange(corners), 2)
    where[:corners] = face[:corners, None]
    xyz, normals = spans[part, :, 0] + where * size[part], np.eye(3)[axis] * (2 * face - 1)[:, None]
    paints = rng.choice(rng.choice(list(PAINTS), 3, replace=False), len(names))  # so parts often share a colour
    rgb = np.array([PAINTS[paint] for paint in paints])[part] + rng.normal(0, 0.04, (points, 3))
    rgb += 0.08 * np.sign(np.sin(xyz @ rng.normal(0, 5, 3)))[:, None]  # stripes that cross from part to part
    descriptions = tuple(f"{paint} {name.split()[-1]}" for paint, name in zip(paints, names, strict=True))
    return Shape(Cloud(xyz, rgb.clip(0, 1), normals), part, names, descriptions)


def furniture(count: int, styles: Sequence[str] = STYLES, points: int = 512, seed: int = 0) -> list[Shape]:
    """Shapes that take the `styles` in turn. Faces that another part hides have points too, as a scan's would not."""
    check_counts(count=count, **{"points - 20": points - 20})
    if strange := [style for style in styles if style not in STYLES + HELD_OUT]:
        raise unknown("style", strange[0], STYLES + HELD_OUT)
    rng = np.random.default_rng(seed)
    return [_shape(styles[i % len(styles)], points, rng) for i in range(count)]
