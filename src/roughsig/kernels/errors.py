"""The error of a kernel that cannot be computed as asked."""


class AccuracyError(ValueError):
    """The result cannot be had to `tol`. The message says why, and what would help."""
