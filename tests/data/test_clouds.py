import re

import numpy as np
import pytest

from iclr26lib import InputError
from iclr26lib.data.clouds import Cloud, read_cloud, read_shapes, shapenet_tables
from iclr26lib.data.furniture import HELD_OUT, STYLES, furniture

XYZ = np.array([[0, 0, 0], [1, 0, 0.5], [0, 2, 0], [1, 2, 0.25]])
RGB = np.array([[255, 0, 0], [0, 128, 0], [0, 0, 64], [9, 9, 9]], np.uint8)
NORMALS = np.tile([0.6, 0, -0.8], (4, 1))


def ply(form, count=4, faces=b""):
    kinds = [("float", "x y z nx ny nz"), ("uchar", "red green blue")]
    header = f"ply\nformat {form} 1.0\ncomment made for a test\nelement vertex {count}\n"
    header += "".join(f"property {kind} {name}\n" for kind, names in kinds for name in names.split())
    header += "element face 1\nproperty list uchar int vertex_indices\n" * bool(faces) + "end_header\n"
    order, rows = ">" if "big" in form else "<", zip(np.hstack([XYZ, NORMALS]), RGB, strict=True)
    if form == "ascii":
        return (header + "".join(" ".join(map(str, [*a, *b])) + "\n" for a, b in rows)).encode() + faces
    return header.encode() + b"".join(a.astype(order + "f4").tobytes() + b.tobytes() for a, b in rows)


def test_every_format_gives_the_same_cloud(tmp_path):
    for form in ("ascii", "binary_little_endian", "binary_big_endian"):
        (tmp_path / f"{form}.ply").write_bytes(ply(form))
    (tmp_path / "windows.PLY").write_bytes(ply("ascii").replace(b"\n", b"\r\n"))
    np.savez(tmp_path / "a.npz", xyz=XYZ, rgb=RGB, normals=NORMALS)
    np.savez(tmp_path / "b.npz", xyz=XYZ, colors=RGB / 255, normal=NORMALS)
    diffuse = re.sub(rb"uchar (red|green|blue)", rb"uchar diffuse_\1", ply("ascii"))
    (tmp_path / "diffuse.ply").write_bytes(diffuse)
    np.save(tmp_path / "a.npy", np.hstack([XYZ, RGB, NORMALS]))
    np.save(tmp_path / "b.npy", np.hstack([XYZ, NORMALS, RGB / 255]))
    for cloud in map(read_cloud, tmp_path.iterdir()):
        assert np.allclose(np.hstack([cloud.xyz, cloud.rgb, cloud.normals]), np.hstack([XYZ, RGB / 255, NORMALS]))


def test_a_mesh_is_sampled_on_its_faces(tmp_path):
    (tmp_path / "a.ply").write_bytes(ply("ascii", faces=b"3 0 1 2\n"))
    cloud = read_cloud(tmp_path / "a.ply")
    assert np.allclose(cloud.xyz.mean(0), XYZ[:3].mean(0), atol=0.02)
    assert np.allclose(cloud.xyz @ cloud.normals[0], 0)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"ply\n",
        ply("ascii", 5),
        ply("binary_little_endian")[:-3],
        ply("ascii", 0),
        ply("ascii", faces=b"3 0 1 2\n").replace(b"face 1", b"face 2"),
    ],
)
def test_a_damaged_ply_is_refused_by_name(tmp_path, content):
    (tmp_path / "a.ply").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.ply"):
        read_cloud(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((0, 3)), "empty"),
        (np.array([[0, 0, 0], [0, np.nan, 1]]), "NaN or infinity, first at point 1"),
        (np.zeros((5, 4)), "3, 6 or 9 columns"),
        (np.hstack([XYZ[:3], np.eye(3)]), "cannot be told"),
        (np.array([{}]), "cannot be read"),
    ],
)
def test_a_bad_array_is_a_clear_error(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        read_cloud(tmp_path / "a.npy")


def test_missing_normals_are_estimated():
    plane = np.random.default_rng(0).random((200, 2)) @ [[0.8, 0, 0.6], [0, 1, 0]]
    assert np.allclose(np.abs(Cloud(plane).normals_at(np.arange(200))), np.abs(NORMALS[0]), atol=1e-6)


def test_shapes_survive_a_folder(tmp_path):
    (shape,) = furniture(1, ["armchair on legs"])
    np.savez(tmp_path / "a.npz", xyz=shape.cloud.xyz, part=7 * shape.part, name=np.array(shape.names)[shape.part])
    (found,) = read_shapes(tmp_path)
    assert (found.names, found.part.tolist()) == (shape.names, shape.part.tolist())


def test_held_out_styles_are_new_sets_of_known_parts():
    known, new = ({frozenset(s.names) for s in furniture(len(styles), styles)} for styles in (STYLES, HELD_OUT))
    assert not known & new
    assert frozenset.union(*new) <= frozenset.union(*known)


@pytest.mark.models
def test_the_real_tables_stand_upright():
    for table in shapenet_tables():
        assert table.names[:2] == ("top", "leg")
        assert table.cloud.xyz[table.part == 0, 1].mean() > table.cloud.xyz[table.part == 1, 1].mean()
