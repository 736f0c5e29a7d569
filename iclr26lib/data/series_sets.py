"""The registry's time series, and generated ones."""

import hashlib
import io
import tarfile
from lzma import LZMAError
from pathlib import Path

import numpy as np
import pandas as pd

from iclr26lib.data.registry import fetch, own_folder
from iclr26lib.data.series import IrregularSeries
from iclr26lib.errors import InputError, unknown

SERIES = ("physionet2012", "physionet2012_all", "ushcn")
SET_A = "998cdda0813ade746f87a52bf195dea3e045de92a008fe921db65578f6df2848"  # SHA-256 of its records, in order
NOT_READINGS = ("RecordID", "Age", "Gender", "Height", "ICUType", "MechVent")  # the last is only ever 1


def _records(path: Path) -> dict[str, bytes]:
    """Each stay's file, by its number."""
    with tarfile.open(path) as archive:
        files = ((Path(member.name), archive.extractfile(member)) for member in archive)
        return dict(sorted((name.stem, file.read()) for name, file in files if file and name.suffix == ".txt"))


def _set_a() -> dict[str, bytes]:
    """The official archive's records. `ICLR26_DATA` may also hold them repacked, as `set-a.tar.xz`."""
    folder = own_folder("physionet2012")
    if folder is None or not (path := folder / "set-a.tar.xz").exists():
        return _records(fetch("physionet2012")[0])
    corrupt = InputError(f"{path} is corrupt: its checksum is wrong. Delete it, and the set will be downloaded.")
    try:
        records = _records(path)
    except (tarfile.TarError, LZMAError, EOFError) as error:
        raise corrupt from error
    if hashlib.sha256(b"".join(records.values())).hexdigest() != SET_A:
        raise corrupt
    return records


def _stays(records: dict[str, bytes]) -> IrregularSeries:
    """Readings averaged by the hour, as in the benchmark. Those at admission that describe the patient are left out."""
    text = b"\n".join(record.partition(b"\n")[2] for record in records.values())  # each has its own header
    rows = pd.read_csv(io.BytesIO(text), names=["time", "channel", "value"], dtype={0: "category", 1: "category"})
    rows["id"] = rows.value.where(rows.channel == "RecordID").ffill().astype(int)
    described = rows.channel.isin(NOT_READINGS) | ((rows.channel == "Weight") & (rows.time == "00:00"))
    rows = rows[~described & rows.channel.notna()]
    hour = rows.time.cat.categories.str[:2].astype(int).to_numpy()[rows.time.cat.codes]
    means = rows.assign(time=hour).groupby(["id", "time", "channel"], observed=True).value.mean().reset_index()
    return IrregularSeries.from_arrays(means.id, means.time, means.channel, means.value)


def _climate() -> IrregularSeries:
    wide = pd.read_csv(fetch("ushcn")[0])
    values, masks = (wide[[f"{kind}_{i}" for i in range(5)]].to_numpy() for kind in ("Value", "Mask"))
    row, i = np.nonzero(masks)
    return IrregularSeries.from_arrays(wide.ID[row].astype(int), wide.Time[row], [f"V{k}" for k in i], values[row, i])


def generated_series(
    count: int = 2000, channels: int = 12, readings: int = 250, noise: float = 0.4, seed: int = 0
) -> IrregularSeries:
    """Series over 48 hours, read at random times. The channels mix three shared slow waves with one of their own."""
    rng = np.random.default_rng(seed)
    series = np.repeat(np.arange(count), rng.poisson(readings, count))
    rates = np.geomspace(1, 0.1, channels)  # some channels are read ten times as often as others
    time, channel = rng.uniform(0, 48, len(series)), rng.choice(channels, len(series), p=rates / rates.sum())
    level, phase = rng.normal(size=(2, count, 3 + channels))
    period = rng.uniform(15, 60, (count, 3 + channels))

    def wave(which: int | np.ndarray) -> np.ndarray:
        return 0.7 * level[series, which] + np.sin(2 * np.pi * time / period[series, which] + 3 * phase[series, which])

    mixing = rng.normal(size=(3, channels)) / 2
    value = sum(mixing[k, channel] * wave(k) for k in range(3)) + 0.5 * wave(3 + channel)
    value = 50 + 10 * (value + noise * rng.normal(size=len(series)))
    return IrregularSeries.from_arrays(
        series, time, np.array([f"sensor {c + 1:02}" for c in range(channels)])[channel], value
    )


def load_series(dataset: str | Path) -> IrregularSeries:
    """One of `SERIES`, "builtin", or a file with the columns id, time, channel and value."""
    if dataset == "builtin":
        return generated_series()
    if dataset == "ushcn":
        return _climate()
    if dataset in SERIES:
        records = _set_a()
        for path in fetch("physionet2012_all") if dataset == "physionet2012_all" else ():
            records |= _records(path)
        return _stays(records)
    if Path(dataset).suffix or Path(dataset).expanduser().exists():
        return IrregularSeries.from_frame(dataset)
    raise unknown("data set or file", str(dataset), ["builtin", *SERIES])
