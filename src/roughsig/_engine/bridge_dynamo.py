"""A call of a `traceable` function as one node of a `torch.compile` graph.

A node takes only tensors and constants. So the arguments are taken apart, which makes Dynamo guard
every setting, and are put together again outside its trace. This module is loaded during that
trace, because its decorators import Dynamo, which takes over a second.
"""

import dataclasses
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import torch

Recipe = tuple[Any, Any]  # (None, constant), (Tensor, index) or (container's type, recipes)

_RECIPES: dict[str, Recipe] = {}


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Arguments that hold anything else, such as a NumPy array, cost a graph break."""
    tensors: list[torch.Tensor] = []
    recipe = _recipe((function, args, tuple(kwargs.items())), tensors)
    if recipe is None or not tensors:
        return _outside(function, args, kwargs)
    return _node(_keep(recipe), *tensors)


def _recipe(value: Any, tensors: list[torch.Tensor]) -> Recipe | None:
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return torch.Tensor, len(tensors) - 1
    if isinstance(value, bool | int | float):
        return None, torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    if value is None or isinstance(value, str | type | np.dtype | FunctionType):
        return None, value
    if type(value) in (tuple, list):
        parts = [_recipe(part, tensors) for part in value]
    elif dataclasses.is_dataclass(value):
        parts = [_recipe(getattr(value, f.name), tensors) for f in dataclasses.fields(value)]
    else:
        return None
    return None if any(part is None for part in parts) else (type(value), tuple(parts))


def _build(recipe: Recipe, tensors: tuple[torch.Tensor, ...]) -> Any:
    kind, parts = recipe
    if kind is None:
        return parts
    if kind is torch.Tensor:
        return tensors[parts]
    built = [_build(part, tensors) for part in parts]
    if kind in (tuple, list):
        return kind(built)
    value = object.__new__(kind)
    for field, part in zip(dataclasses.fields(kind), built):
        object.__setattr__(value, field.name, part)
    return value


@torch.compiler.assume_constant_result
def _keep(recipe: Recipe) -> str:
    key = uuid.uuid4().hex
    _RECIPES[key] = recipe
    return key


@torch.compiler.allow_in_graph
def _node(key: str, *tensors: torch.Tensor) -> Any:
    function, args, kwargs = _build(_RECIPES[key], tensors)
    return function(*args, **dict(kwargs))


@torch.compiler.disable
def _outside(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
