"""Checks of the settings that several estimators have."""

import math
from numbers import Real
from typing import Any

from sklearn.utils import check_random_state


def positive_or_none(value: Any, name: str) -> None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        error = ValueError if isinstance(value, Real) else TypeError
        raise error(f"{name} must be a positive number or None, not {value!r}")


def seed_of(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
