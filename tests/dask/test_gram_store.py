"""The Zarr store: resuming, mending, and refusing what belongs to another job."""

import errno
import json

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import roughsig as rs
from roughsig.dask import gram, save_gram

KERNEL = rs.SignatureKernel(normalize=True)
X = np.cumsum(np.random.default_rng(0).normal(size=(14, 9, 2)) / 4, axis=1)


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def store(tmp_path):
    return tmp_path / "K.zarr"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_rerun_solves_only_what_is_missing(store):
    assert gram(KERNEL, X, store=store, tile=4)[:4].compute().shape == (4, 14)
    assert np.isnan(zarr.open_array(store)[4:, 4:]).all()
    rechunked = da.from_array(X, chunks=3)
    assert save_gram(KERNEL, rechunked, store=f"file://{store}")[1:] == (6, 4)
    assert save_gram(KERNEL, X, store=store)[1:] == (0, 10)
    whole = gram(KERNEL, X, tile=4).compute()
    assert (zarr.open_array(store)[:] == whole).all()
    assert (gram(KERNEL, X, store=store).compute() == whole).all()


@pytest.mark.parametrize("tile", ["0/0", "2/1", "3/0"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:64], lambda b: bytes(len(b)), lambda b: b[:8] + bytes(8) + b[16:]],
    ids=["empty", "cut", "zeroed", "one number"],
)
def test_a_torn_tile_is_solved_again(store, tile, damage):
    save_gram(KERNEL, X, store=store, tile=4)
    before, file = contents(store), store / "c" / tile
    file.write_bytes(damage(file.read_bytes()))
    assert save_gram(KERNEL, X, store=store)[1:] == (1, 9)
    assert contents(store) == before


def test_a_full_disk_loses_no_finished_tile(store, monkeypatch):
    put, room = zarr.storage.LocalStore.set, iter(range(7))

    async def filling(self, key, value):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        await put(self, key, value)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*K\.zarr"):
        patch.setattr(zarr.storage.LocalStore, "set", filling)
        save_gram(KERNEL, X, X[:9], store=store, tile=4)
    assert save_gram(KERNEL, X, X[:9], store=store)[1:] == (6, 6)
    assert (zarr.open_array(store)[:] == gram(KERNEL, X, X[:9], tile=4).compute()).all()


def gaussian(width):
    return rs.SignatureKernel(lambda a, b: np.exp(-((a[:, None] - b) ** 2).sum(axis=2) / width))


@pytest.mark.parametrize(
    ("kernel", "paths", "cause"),
    [
        (gaussian(1), (X + np.eye(1, X.size, 100).reshape(X.shape) * 1e-9,), "other paths"),
        (gaussian(1), (X[::-1],), "other paths"),
        (gaussian(1), (X, X), "other paths"),
        (gaussian(1.01), (X,), "another kernel, though it has the same name"),
        (KERNEL, (X,), "another kernel"),
    ],
)
def test_the_store_of_another_job_is_refused_and_untouched(store, kernel, paths, cause):
    gram(gaussian(1), X, store=store, tile=4)[0, 0].compute()
    before = contents(store)
    with pytest.raises(ValueError, match=cause):
        gram(kernel, *paths, store=store)
    assert contents(store) == before


def test_what_is_not_our_store_is_refused_and_untouched(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "notes.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    zarr.create_array(tmp_path / "array", data=np.ones(3))
    zarr.create_group(tmp_path / "group")
    save_gram(KERNEL, X, store=tmp_path / "newer")
    metadata = json.loads((tmp_path / "newer" / "zarr.json").read_text())
    metadata["attributes"]["roughsig"]["format"] = 2
    (tmp_path / "newer" / "zarr.json").write_text(json.dumps(metadata))
    before = contents(tmp_path)
    for name in ("folder", "file", "array", "group", "newer"):
        with pytest.raises(ValueError, match="format 2" if name == "newer" else "something other"):
            gram(KERNEL, X, store=tmp_path / name)
    assert contents(tmp_path) == before


def test_a_store_that_was_replaced_is_not_written_to(store):
    K = gram(KERNEL, X, store=store)
    store.rename(store.with_name("moved"))
    save_gram(KERNEL, 2 * X, store=store)
    with pytest.raises(ValueError, match="does not find this job's store"):
        K.compute()
