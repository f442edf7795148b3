"""What all plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def literal(text: Any) -> str:
    """Text that Matplotlib shows as it is, and does not take for mathematics."""
    return str(text).replace("$", r"\$")


def figure_or_new(figure: Figure | None, size: tuple[float, float] | None = None) -> Figure:
    if figure is not None:
        return figure
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Axes | None) -> Axes:
    return figure_or_new(None).subplots() if ax is None else ax


def values_of(array: Any) -> np.ndarray:
    """An array or tensor as NumPy values."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
