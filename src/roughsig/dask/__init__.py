"""Gram matrices in tiles, on Dask: lazily, on a cluster, and resumably in a Zarr store."""

from roughsig._engine.extras import require_extra

require_extra("dask", "dask", "roughsig.dask")

from roughsig.dask.matrix import gram, save_gram  # noqa: E402

__all__ = ["gram", "save_gram"]
