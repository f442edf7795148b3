"""All compilation policy: options, and a disk cache that cannot go stale.

Numba's own cache key misses a changed callee in another file, and processes that compile
different specialisations of one function at once can corrupt its index. So every specialisation
gets cache files of its own, named by a hash of its argument types, the constants that it closes
over, and the source of its module and of every module of this package that that one imports.
"""

import functools
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba._dispatcher import compute_fingerprint
from numba.extending import register_jitable

from roughsig._engine.lanes import BYTES

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from roughsig\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}

# A fork waits for any compile in progress: the child could never release its lock.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


@functools.cache
def _read(file: Path) -> tuple[str, list[Path]]:
    """A module's source, and the package's modules that it imports."""
    source, found = file.read_text(encoding="utf-8"), []
    for module, names in _IMPORT.findall(source):
        base = _PACKAGE.joinpath(*module.split("."))
        found += [base, *(base / name for name in re.findall(r"\w+", names))]
    return source, [file for path in found if (file := path.with_suffix(".py")).is_file()]


@functools.cache
def _source_hash(module: str) -> str:
    files = [Path(sys.modules[module].__file__ or "")]
    for file in files:
        files += [other for other in dict.fromkeys(_read(file)[1]) if other not in files]
    return hashlib.sha256("".join(_read(file)[0] for file in files).encode()).hexdigest()


def _identity(value: Any) -> Any:
    """What a captured value contributes to the cache key, the same in every process."""
    if isinstance(value, FunctionType):
        captured = [_identity(cell.cell_contents) for cell in value.__closure__ or ()]
        return value.__qualname__, _source_hash(value.__module__), captured
    if isinstance(value, tuple | list):
        return [_identity(part) for part in value]
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value


def _build(decorator: Any, function: Any, signature: Any, **options: Any) -> Any:
    key = repr((_identity(function), signature, BYTES, numba.config.BOUNDSCHECK))
    copy = FunctionType(
        function.__code__, function.__globals__, function.__name__, None, function.__closure__
    )
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:20]}"
    with _compiling:
        try:
            return decorator(signature, cache=True, **_OPTIONS, **options)(copy)
        except (RuntimeError, OSError):  # no writable cache folder, or a full disk
            return decorator(signature, **_OPTIONS, **options)(copy)


def compiled(function: Function) -> Function:
    """Compile a function on its first call with each set of argument types. It releases the GIL.

    Arguments are positional, and arrays are in native byte order. To specialise on constants,
    close over them in a memoised factory. A compiled function calls `inner` and `unrolled`
    functions, never another compiled one.
    """
    specialisations: dict[Any, Any] = {}

    @functools.wraps(function)
    def dispatch(*args: Any) -> Any:
        key = compute_fingerprint(args)  # a far quicker stand-in for the types
        if key not in specialisations:
            signature = tuple(map(numba.typeof, args))
            built = _build(numba.njit, function, signature, nogil=True, no_cfunc_wrapper=True)
            specialisations[key] = built.get_overload(signature), built
        return specialisations[key][0](*args)

    return dispatch  # type: ignore[return-value]


def inner(function: Function) -> Function:
    """Let compiled code call this function. It still runs as plain Python."""
    return register_jitable(**_OPTIONS)(function)


@functools.cache
def _routine(function: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    return _build(numba.cfunc, function, numba.void(*arguments))


def routine(function: Callable[..., None], arguments: tuple[Any, ...]) -> int:
    """The address of a function compiled for `lanes.call`.

    A driver that takes its rule by address compiles once, and so does each rule: compile times
    add up, where they would multiply if each combination were compiled.
    """
    return int(_routine(function, arguments).address)
