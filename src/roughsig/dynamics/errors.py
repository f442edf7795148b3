"""The error that every blow-up raises."""


class BlowUpError(ValueError, ArithmeticError):
    """A solution, a reservoir or a free run grew without bound. The message gives the time."""
