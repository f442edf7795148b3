"""Signature kernels, signatures and reservoirs for time series, to a named accuracy."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import roughsig` does not wait for Numba.
_EXPORTS = {
    "threads": "_engine.threads",
    "RoughPath": "paths.rough",
    "RandomizedSignature": "dynamics.reservoir",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'roughsig' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"roughsig.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
