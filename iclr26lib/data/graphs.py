"""Graphs of people as torch-geometric `Data`: features `x`, a label `y` and a group `s`, each -1 where unknown."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from iclr26lib.data.columns import Table, read_table
from iclr26lib.data.registry import DATASETS, fetch, own_folder
from iclr26lib.errors import InputError, unknown

GRAPHS = ("german", "nba", "bail", "credit")
NEIGHBOURS = 10  # for a table that comes without edges
MOST_UNLINKED = 100_000  # rows of such a table, since the search compares every pair


def _graph(x: np.ndarray, pairs: np.ndarray, y: Any, s: Any, groups: tuple[str, ...], **more: Any) -> Data:
    edges, _ = remove_self_loops(torch.from_numpy(pairs.astype(np.int64)).T)
    y, s = (torch.tensor(np.asarray(values), dtype=torch.long) for values in (y, s))
    edge_index = to_undirected(edges, num_nodes=len(x))
    return Data(torch.tensor(x, dtype=torch.float32), edge_index, y=y, s=s, groups=groups, **more)


def generated_graph(
    nodes: int = 1000, *, tie: float = 0.75, trace: float = 1.0, mixing: float = 0.8, degree: float = 12, seed: int = 0
) -> Data:
    """People of whom 60% have the label 1, with a few hubs and many who have few links.

    Args:
        nodes: How many people.
        tie: The chance that `s` is the opposite of `y`. At 0.5 the labels are fair.
        trace: How far four of the sixteen features move with `s`. Four others move by 0.5 with `y`.
        mixing: The chance of a link between groups, over that within one. Between labels it is 0.4.
        degree: The mean number of links.
        seed: Fixes the graph.
    """
    rng = np.random.default_rng(seed)
    y = (rng.permutation(nodes) < 0.6 * nodes).astype(int)
    s = np.where(rng.random(nodes) < tie, 1 - y, y)
    x = rng.normal(size=(nodes, 16))
    x[:, :4] += 0.5 * y[:, None]
    x[:, 4:8] += trace * s[:, None]
    fame = 1 + rng.pareto(2.5, nodes)
    u, v = rng.choice(nodes, (2, round(4 * degree * nodes)), p=fame / fame.sum())  # proposals, thinned below
    kept = rng.random(len(u)) < np.where(y[u] == y[v], 1, 0.4) * np.where(s[u] == s[v], 1, mixing)
    pairs = np.stack([u, v], axis=1)[kept][: round(degree * nodes / 2)]
    return _graph((x - x.mean(0)) / x.std(0), pairs, y, s, ("group 0", "group 1"))


def similar_pairs(rows: np.ndarray, share: float) -> np.ndarray:
    """NIFTY's rule: link i to each j whose similarity 1 / (1 + distance) is over `share` of i's greatest."""
    tree = KDTree(rows)
    nearest = tree.query(rows, k=2, workers=-1)[0][:, 1]
    radius = (1 + nearest) / share - 1
    found = tree.query_ball_point(rows, radius + 1e-9, workers=-1)
    i, j = np.repeat(np.arange(len(rows)), list(map(len, found))), np.concatenate(found)
    # Whole-number records tie at the radius, and the benchmark settles each tie by how this very formula rounds.
    over = 1 / (1 + np.linalg.norm(rows[i] - rows[j], axis=1)) > share * (1 / (1 + nearest[i]))
    return np.stack([i[over], j[over]], axis=1)


def _files(name: str) -> list[Path]:
    """`fetch`, but `ICLR26_DATA` may also keep all the graphs' files in one folder, `fair-graphs`."""
    folder, files = own_folder("fair-graphs"), DATASETS[name].files
    if folder is None or not all((folder / file.name).exists() for file in files):
        return fetch(name)
    for file in files:
        if not file.matches(folder / file.name):
            raise InputError(f"{folder / file.name} is corrupt: its checksum is wrong. Replace it with {file.url}")
    return [folder / file.name for file in files]


def _benchmark(name: str) -> Data:
    """The group's own column is never a feature. NIFTY's loaders keep it, which would make imputing it trivial."""
    paths = _files(name)
    frame = pd.read_csv(paths[0])
    if name == "german":
        y, s, groups = frame.pop("GoodCustomer") == 1, frame.pop("Gender") == "Female", ("men", "women")
        frame, pairs = frame.drop(columns=["PurposeOfLoan", "OtherLoansAtStore"]), np.loadtxt(paths[1])
    elif name == "nba":
        y, s, groups = frame.pop("SALARY"), frame.pop("country"), ("country 0", "country 1")
        accounts = np.loadtxt(paths[1], dtype=np.int64)
        pairs = pd.Index(frame.pop("user_id")).get_indexer(accounts.ravel()).reshape(-1, 2)
    elif name == "bail":
        y, pairs = frame.pop("RECID"), similar_pairs(frame.to_numpy(float), 0.6)
        s, groups = frame.pop("WHITE"), ("not white", "white")
    else:
        y, _ = frame.pop("NoDefaultNextMonth"), frame.pop("Single")
        pairs, s, groups = similar_pairs(frame.to_numpy(float), 0.7), frame.pop("Age"), ("age 0", "age 1")
    return _graph(Table(frame, name).features(()), pairs, y, s, groups)


def read_graph(nodes: str | Path | pd.DataFrame, edges: str | Path | pd.DataFrame | None = None) -> Data:
    """A graph from a table of `id`, `label`, `group` and features, and one of `source` and `target`.

    An empty label or group is unknown. Without `edges`, `id` is optional, and each row is linked to the ten with the
    nearest features. The result has the rows' `ids`, and the `groups`' names.
    """
    table = read_table(nodes, ["label", "group", *["id"] * (edges is not None)])
    y, (s, groups) = table.labels("label", blanks=True), table.groups("group", 2, blanks=True)
    x = table.features(without=("id", "label", "group"))
    ids = pd.Index(table.names("id") if "id" in table.cells else np.arange(len(table)))
    table.refuse(ids.duplicated(), "id", "An earlier row has that id too.")
    if edges is None:
        if len(x) > MOST_UNLINKED:
            raise table.error(f"linking rows to their nearest is limited to {MOST_UNLINKED:,} of them. Give edges too.")
        from sklearn.neighbors import kneighbors_graph

        pairs = np.stack(kneighbors_graph(x, min(NEIGHBOURS, len(x) - 1)).nonzero(), axis=1)
    else:
        links = read_table(edges, ["source", "target"])
        pairs = np.stack([ids.get_indexer(links.names(end)) for end in ("source", "target")], axis=1)
        for end, rows in zip(("source", "target"), pairs.T, strict=True):
            links.refuse(rows < 0, end, "That is an unknown node: no row of the nodes has that id.")
    return _graph(x, pairs, y, s, groups, ids=tuple(ids))


def _named(folder: Path, stem: str) -> Path:
    """The folder's `stem.csv`, in any letter case, or as .tsv or .txt."""
    found = [path for path in folder.iterdir() if path.name.lower() in (f"{stem}.csv", f"{stem}.tsv", f"{stem}.txt")]
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else folder / f"{stem}.csv"


def load_graph(dataset: str | Path) -> Data:
    """One of `GRAPHS`, "builtin", a file of nodes, or a folder with `nodes.csv` and `edges.csv`."""
    path = Path(dataset).expanduser()
    if dataset == "builtin":
        return generated_graph()
    if dataset in GRAPHS:
        return _benchmark(str(dataset))
    if path.is_dir():
        return read_graph(_named(path, "nodes"), _named(path, "edges"))
    if path.stem.lower() == "nodes" and path.exists() and (edges := _named(path.parent, "edges")).exists():
        return read_graph(path, edges)
    if path.suffix or path.exists():
        return read_graph(path)
    raise unknown("data set or path", str(dataset), ["builtin", *GRAPHS])
