"""Signature kernels, signatures and reservoirs for time series, to a named accuracy."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import roughsig` does not wait for Numba.
_EXPORTS = {
    "threads": "_engine.threads",
    "show_progress": "progress_bar",
    "SignatureKernel": "kernels.kernel",
    "semimartingale_kernel": "kernels.kernel",
    "AccuracyError": "kernels.errors",
    "LogPDE": "kernels.solvers",
    "PredictorCorrector": "kernels.solvers",
    "Linear": "kernels.static",
    "RBF": "kernels.static",
    "Matern": "kernels.static",
    "Polynomial": "kernels.static",
    "RationalQuadratic": "kernels.static",
    "RoughPath": "paths.rough",
    "SignatureStream": "signatures.stream",
    "semimartingale_signature": "signatures.semimartingale",
    "semimartingale_words": "algebra.letters",
    "signature": "signatures.public",
    "logsignature": "signatures.public",
    "expected_signature": "signatures.public",
    "prefix_signatures": "signatures.public",
    "window_signatures": "signatures.public",
    "interval_signatures": "signatures.public",
    "dyadic_intervals": "signatures.public",
    "signature_words": "algebra.words",
    "signature_labels": "algebra.words",
    "split_levels": "algebra.words",
    "add_time": "paths.transforms",
    "lead_lag": "paths.transforms",
    "add_basepoint": "paths.transforms",
    "add_lags": "paths.transforms",
    "mmd_squared": "stats.discrepancy",
    "kernel_score": "stats.discrepancy",
    "two_sample_test": "stats.permutation",
    "RandomizedSignature": "dynamics.reservoir",
}

__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in ("algebra", "dynamics"):
        return importlib.import_module(f"roughsig.{name}")
    if name not in _EXPORTS:
        raise AttributeError(f"module 'roughsig' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"roughsig.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
