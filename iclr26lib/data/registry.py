"""The outside data sets that `datasets.toml` lists, and fetching their files."""

import gzip
import hashlib
import os
import tomllib
import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pooch

from iclr26lib.errors import InputError, unknown
from iclr26lib.folders import cache_folder, replacing


@dataclass(frozen=True)
class File:
    """One upstream file, at an address pinned to a commit where its host has commits."""

    url: str
    sha256: str
    unpacked: bool = False  # the checksum is of what a .gz or .zip holds, since their own bytes vary by packer

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    def matches(self, path: Path) -> bool:
        """Whether `path` has this file's checksum."""
        if not self.unpacked:
            return bool(pooch.file_hash(str(path)) == self.sha256)
        digest = hashlib.sha256()
        try:
            if self.name.endswith(".gz"):
                digest.update(gzip.decompress(path.read_bytes()))
            else:
                with ZipFile(path) as archive:
                    for name, entry in sorted(members(archive).items()):
                        digest.update(name.encode() + b"\0" + archive.read(entry))
        except (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError):
            return False
        return digest.hexdigest() == self.sha256


def members(archive: ZipFile) -> dict[str, str]:
    """The files in GitHub's archive of a commit: from each path in the repository to its name in the archive."""
    return {name.partition("/")[2]: name for name in archive.namelist() if not name.endswith("/")}


@dataclass(frozen=True)
class Dataset:
    """A data set as its makers published it."""

    description: str
    credit: str
    licence: str
    files: tuple[File, ...]


DATASETS = {
    name: Dataset(**entry | {"files": tuple(File(**file) for file in entry["files"])})
    for name, entry in tomllib.loads(Path(__file__).with_name("datasets.toml").read_text(encoding="utf-8")).items()
}


def fetch(name: str) -> list[Path]:
    """The verified files of a data set: from `ICLR26_DATA/name/` if they are there, else downloaded into the cache."""
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    return [_fetch_file(name, file) for file in DATASETS[name].files]


def own_folder(dataset: str) -> Path | None:
    """Where `ICLR26_DATA` would keep a data set, if it is set."""
    root = os.environ.get("ICLR26_DATA")
    return Path(root, dataset).expanduser() if root else None


def _fetch_file(dataset: str, file: File) -> Path:
    if (own := own_folder(dataset)) and (path := own / file.name).exists():
        if not file.matches(path):
            raise InputError(f"{path} is corrupt: its checksum is wrong. Replace it with {file.url}")
        return path
    path = cache_folder() / "data" / dataset / file.name
    if path.exists() and file.matches(path):
        return path
    advice = f"Put that file in {path.parent}, or run with dataset=builtin."
    try:
        with replacing(path) as draft:
            pooch.HTTPDownloader()(file.url, str(draft), None)
            if not file.matches(draft):
                raise InputError(f"The download of {file.url} is corrupt (wrong checksum). {advice}")
    except OSError as error:
        raise InputError(f"The download of {file.url} failed. {advice}") from error
    return path
