"""Plots on Matplotlib axes. Each function draws on `ax`, or on a new figure, and returns it."""

from roughsig._engine.extras import require_extra

require_extra("matplotlib", "plot", "roughsig.plots")

from roughsig.plots.canvas import literal  # noqa: E402
from roughsig.plots.matrices import plot_confusion, plot_gram  # noqa: E402
from roughsig.plots.paths import plot_levels, plot_paths, plot_surface  # noqa: E402
from roughsig.plots.recordings import plot_recording, plot_scores, plot_windows  # noqa: E402

__all__ = [
    "literal",
    "plot_confusion",
    "plot_gram",
    "plot_levels",
    "plot_paths",
    "plot_recording",
    "plot_scores",
    "plot_surface",
    "plot_windows",
]
