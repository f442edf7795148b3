"""The Zarr store of one Gram matrix: a chunk for each tile, and a record of the job.

Zarr writes a chunk under another name and then renames it. Each also carries a checksum, for what
that cannot prevent, such as a power cut. A tile that is missing reads as NaN.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr

FORMAT = 1


@dataclass(frozen=True)
class Store:
    location: str  # absolute, since workers have other working folders
    job: dict[str, Any]  # what the matrix is of: the kernel, the shape and the inputs' fingerprint

    @classmethod
    def at(cls, location: str | os.PathLike[str], job: dict[str, Any]) -> "Store":
        if not isinstance(location, str | os.PathLike):
            raise TypeError(f"store must be a folder's name or a URL, not {location!r}")
        text = os.fspath(location)
        return cls(text if "://" in text else str(Path(text).expanduser().resolve()), job)

    def record(self) -> dict[str, Any] | None:
        """What an earlier run of this job wrote down, or None if nothing is there yet."""
        files, path = fsspec.url_to_fs(self.location)
        names = files.ls(path, detail=False) if files.exists(path) else []
        if not files.isfile(path) and all(name.endswith(".partial") for name in names):
            return None
        try:
            record: dict[str, Any] = self._open("r").attrs["roughsig"]
            version = record["format"]
        except (ValueError, KeyError, TypeError, FileNotFoundError, NotADirectoryError):
            raise self.refusal("something other than a Gram matrix from roughsig") from None
        if version != FORMAT:
            raise self.refusal(f"format {version}, and this roughsig knows format {FORMAT}")
        if record["kernel"] != self.job["kernel"]:
            raise self.refusal(f"another kernel ({record['kernel']}, not {self.job['kernel']})")
        if record["inputs"] != self.job["inputs"]:
            raise self.refusal("the matrix of other paths")
        return record

    def refusal(self, content: str) -> ValueError:
        return ValueError(
            f"{self.location} holds {content}. It is left untouched; name another store, or "
            "delete it to start again"
        )

    def create(self, shape: tuple[int, int], dtype: np.dtype, **record: Any) -> None:
        zarr.create_array(
            self.location,
            shape=shape,
            chunks=tuple(record["tile"]),
            dtype=dtype,
            fill_value=np.nan,
            compressors=zarr.codecs.Crc32cCodec(),
            attributes={"roughsig": {"format": FORMAT, **self.job, **record}},
        )

    def whole(self, tiles: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Those of these tiles that are there, with the right checksum."""
        array, found = self._array("r"), []
        for tile in tiles:
            try:
                if not np.isnan(array.blocks[tile]).any():
                    found.append(tile)
            except ValueError:
                continue
        return found

    def listed(self) -> list[tuple[int, int]]:
        """The tiles that have a file, which may be damaged."""
        files, path = fsspec.url_to_fs(self.location)
        keys = (name.split("/")[-2:] for name in files.find(f"{path}/c"))
        return [(int(i), int(j)) for i, j in keys if i.isdecimal() and j.isdecimal()]

    def read(self, tile: tuple[int, int]) -> np.ndarray:
        values = self._array("r").blocks[tile]
        if np.isnan(values).any():
            raise ValueError(f"{self.location} has lost tile {tile}; run the job again to mend it")
        return values

    def write(self, tiles: dict[tuple[int, int], np.ndarray]) -> None:
        array = self._array("r+")
        try:
            for tile, values in tiles.items():
                array.blocks[tile] = values
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self.location) from None

    def _open(self, mode: str) -> Any:
        return zarr.open_array(self.location, mode=mode)

    def _array(self, mode: str) -> Any:
        """The array, if this process sees the store of this job."""
        try:
            array = self._open(mode)
            if all(array.attrs["roughsig"][key] == value for key, value in self.job.items()):
                return array
        except (ValueError, KeyError, FileNotFoundError):
            pass
        raise ValueError(
            f"a worker does not find this job's store at {self.location}; it must stay in place, "
            "on a file system that all workers share"
        )
