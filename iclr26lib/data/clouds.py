"""Point clouds, shapes with named parts, and reading them from PLY, NumPy and text files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from iclr26lib.data.arrays import read_arrays
from iclr26lib.data.registry import fetch
from iclr26lib.data.tables import LARGEST_FILE_MB
from iclr26lib.errors import InputError

GREY = 0.6  # the colour of a cloud that has none
MESH_POINTS = 20_000
SPELLINGS = dict.fromkeys(["color", "colors", "colour", "colours", "rgb"], "rgb") | dict.fromkeys(
    ["normal", "normals"], "normals"
)


def _triples(values: ArrayLike, name: str, count: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers") from error
    if not array.size:
        raise InputError("The cloud is empty")
    if array.shape != (count or len(np.atleast_1d(array)), 3):
        raise InputError(f"{name} must have the shape ({count or 'points'}, 3), got {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} has NaN or infinity, first at point {np.argmin(np.isfinite(array).all(1))}")
    return array


class Cloud:
    """Points (n, 3) in any units, with y up. `rgb` is from 0 to 1, or bytes. `normals` may be left out."""

    def __init__(self, xyz: ArrayLike, rgb: ArrayLike | None = None, normals: ArrayLike | None = None) -> None:
        self.xyz = _triples(xyz, "xyz")
        self.rgb = np.full_like(self.xyz, GREY) if rgb is None else _triples(rgb, "rgb", len(self))
        self.normals = None if normals is None else _triples(normals, "normals", len(self))
        if np.asarray(rgb).dtype == np.uint8 or (self.rgb.max() > 1 and (self.rgb == self.rgb.round()).all()):
            self.rgb = self.rgb / 255
        if self.rgb.min() < 0 or self.rgb.max() > 1:
            raise InputError("rgb must be from 0 to 1, or whole numbers from 0 to 255")

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, rows: np.ndarray) -> "Cloud":
        return Cloud(self.xyz[rows], self.rgb[rows], None if self.normals is None else self.normals[rows])

    def frame(self) -> tuple[np.ndarray, float]:
        """The centre of the bounding box, and half of its longest side."""
        low, high = self.xyz.min(0), self.xyz.max(0)
        if (low == high).all():
            raise InputError("The cloud has no extent: all its points are in one place")
        return (low + high) / 2, float((high - low).max() / 2)

    def unit(self) -> np.ndarray:
        """The points, centred, with the longest side from -1 to 1."""
        centre, half = self.frame()
        return (self.xyz - centre) / half

    def normals_at(self, rows: np.ndarray) -> np.ndarray:
        """Unit normals. If none are known, each is the direction in which a point's 12 neighbours spread least."""
        if self.normals is not None and (length := np.linalg.norm(self.normals[rows], axis=1, keepdims=True)).all():
            return self.normals[rows] / length
        near = self.xyz[KDTree(self.xyz).query(self.xyz[rows], range(1, min(12, len(self)) + 1))[1]]
        near = near - near.mean(1, keepdims=True)
        return np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]


@dataclass(frozen=True, eq=False)
class Shape:
    """A cloud, the number of each point's part, and for each part a short name and a description."""

    cloud: Cloud
    part: np.ndarray
    names: tuple[str, ...]
    descriptions: tuple[str, ...]

    def __post_init__(self) -> None:
        numbers, texts = np.arange(len(self.names)), (*self.names, *self.descriptions)
        if np.shape(self.part) != (len(self.cloud),) or not np.array_equal(np.unique(self.part), numbers):
            raise InputError(f"part must number each point's part from 0 to {len(numbers) - 1}, and use every number")
        if len(texts) != 2 * len(numbers) or not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError("Each part needs a name and a description")

    def without(self, part: int) -> "Shape":
        kept = self.part != part
        names, descriptions = (texts[:part] + texts[part + 1 :] for texts in (self.names, self.descriptions))
        return Shape(self.cloud[kept], (self.part - (self.part > part))[kept], names, descriptions)


def _columns(table: np.ndarray) -> Cloud:
    """x y z, and then nothing, three more, or six: normals and colours. Normals are told by their unit length."""
    if not table.size:
        raise InputError("The cloud is empty")
    if table.ndim != 2 or table.shape[1] not in (3, 6, 9) or table.dtype.kind not in "iuf":
        raise InputError(
            f"expected 3, 6 or 9 columns of numbers (x y z, colours, normals), got the shape {table.shape}"
        )
    xyz, *rest = np.hsplit(table, table.shape[1] // 3)
    unit = [bool(np.allclose(np.linalg.norm(one, axis=1), 1, atol=0.02)) for one in rest]
    if len(set(unit)) < len(unit) or any(u and np.isin(one, (0, 1)).all() for u, one in zip(unit, rest, strict=True)):
        raise InputError("its colours cannot be told from normals. Save an .npz file with xyz, rgb and normals.")
    found = dict(zip(unit, rest, strict=True))
    return Cloud(xyz, found.get(False), found.get(True))


def _ply(path: Path) -> Cloud:
    import trimesh

    with path.open("rb") as file:
        found: dict[str, Any] = trimesh.exchange.ply.load_ply(file, fix_texture=False, skip_materials=True)
    colours, elements = found.get("vertex_colors"), found["metadata"]["_ply_raw"]
    if colours is None and "diffuse_red" in elements["vertex"]["properties"]:
        colours = np.column_stack([elements["vertex"]["data"][f"diffuse_{c}"] for c in ("red", "green", "blue")])
    cloud = Cloud(found.get("vertices", []), None if colours is None else colours[:, :3], found.get("vertex_normals"))
    for name, count in {"vertex": len(cloud), "face": len(found.get("faces", []))}.items():
        if count < (declared := elements.get(name, {}).get("length", 0)):
            raise InputError(f"it is cut short, after {count:,} of its {declared:,} {name} records")
    if not len(found.get("faces", [])):
        return cloud
    mesh = trimesh.Trimesh(cloud.xyz, found["faces"], process=False)  # its corners say little about its surface
    xyz, face = trimesh.sample.sample_surface(mesh, MESH_POINTS, seed=0)[:2]
    painted = found.get("face_colors")
    if painted is not None and len(painted) != len(mesh.faces):
        raise InputError("its coloured faces are not all triangles. Triangulate it first.")
    rgb = cloud.rgb[mesh.faces[face]].mean(1) if painted is None else painted[face, :3]
    return Cloud(xyz, rgb, mesh.face_normals[face])


def read_cloud(path: str | Path) -> Cloud:
    """A `.ply` cloud or mesh, an `.npy` table, or an `.npz` file with `xyz` and perhaps `rgb` and `normals`."""
    path = Path(path).expanduser()
    if (kind := path.suffix.lower()) not in (".ply", ".npy", ".npz") or not path.is_file():
        raise InputError(f"{path} is not a .ply, .npy or .npz file" if path.exists() else f"{path} does not exist")
    if path.stat().st_size > 5 * LARGEST_FILE_MB * 1e6:
        raise InputError(f"{path} is over the limit of {5 * LARGEST_FILE_MB} MB. Use a sample of it.")
    arrays = read_arrays(path, "xyz", optional=SPELLINGS) if kind == ".npz" else {}
    arrays = {SPELLINGS.get(name, name): array for name, array in arrays.items()}
    try:
        return Cloud(**arrays) if arrays else _ply(path) if kind == ".ply" else _columns(np.load(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, KeyError, IndexError, TypeError, EOFError) as error:
        raise InputError(f"{path} cannot be read as a {kind} file of points: {error!r}") from error


def read_shapes(folder: str | Path) -> list[Shape]:
    """A folder of `.npz` clouds. Each also has `part`, a number for each point, and `name`, a text for each point."""
    shapes = []
    for path in sorted(Path(folder).expanduser().glob("[!.]*.npz")):
        found = read_arrays(path, "part", "name", optional=["description"], text=["name", "description"])
        _, first, part = np.unique(found["part"], return_index=True, return_inverse=True)
        cloud, texts = read_cloud(path), [found[key].astype(str) for key in ("name", "description") if key in found]
        try:
            if part.ndim != 1 or any(not np.array_equal(text[first][part], text) for text in texts):
                raise InputError("all the points of a part must have one name, and one description")
            shapes.append(Shape(cloud, part, tuple(texts[0][first].tolist()), tuple(texts[-1][first].tolist())))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    if not shapes:
        raise InputError(f"{folder} is not a folder of .npz files")
    return shapes


def shapenet_tables() -> list[Shape]:
    """Two real tables from ShapeNetPart. They have no colour, and all of a table's legs are one part."""
    shapes = []
    for table in map(np.loadtxt, fetch("shapenetpart_sample/04379243")):
        labels, part = np.unique(table[:, 6].astype(int), return_inverse=True)
        names = tuple({47: "top", 48: "leg", 49: "support"}[label] for label in labels)
        shapes.append(Shape(Cloud(table[:, :3], normals=table[:, 3:6]), part, names, names))
    return shapes
