"""Plain Python functions as GPU kernels, with a disk cache keyed like the CPU's.

A kernel and all that it calls are undecorated, or `inner`, or `unrolled`. So the rules that the
CPU runs on lanes compile here as they stand, with a thread for a lane and an array for a pointer.
"""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.misc.appdirs import user_cache_dir

from roughsig._engine import lanes
from roughsig._engine.compile import _identity
from roughsig._engine.cuda import DeviceArray

ENTRY = "kernel"


def _at(pointer: Any, offset: int) -> Any:
    return pointer[offset:]


def _splat(value: float) -> float:
    return value


def _for_device(value: Any) -> Any:
    value = _at if value is lanes.at else _splat if value is lanes.splat else value
    if isinstance(value, FunctionType) and not hasattr(value, "unrolled"):
        return device_function(value)
    return value


def _ported(function: Any) -> Any:
    """A copy whose global and captured names stand for their GPU versions."""
    from numba import cuda

    code, known = function.__code__, function.__globals__
    names = {name: _for_device(known[name]) for name in code.co_names if name in known}
    names |= {"gpu": cuda, "__name__": function.__module__, "__builtins__": __builtins__}
    cells = [CellType(_for_device(cell.cell_contents)) for cell in function.__closure__ or ()]
    return FunctionType(code, names, function.__name__, None, tuple(cells))


@functools.cache
def device_function(function: Callable[..., Any]) -> Any:
    from numba import cuda

    # Numba lets a device function return a view only if it inlines the function itself.
    inlined = {"inline": "always"} if function is _at else {"forceinline": True}
    options = {} if numba.config.ENABLE_CUDASIM else inlined
    return cuda.jit(device=True, **options)(_ported(function))


def signature(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        numba.types.Array(numba.from_dtype(arg.dtype), len(arg.shape), "C")
        if isinstance(arg, DeviceArray)
        else numba.typeof(arg)
        for arg in args
    )


def ptx(kernel: Callable[..., None], types: tuple[Any, ...], capability: tuple[int, ...]) -> str:
    from numba import cuda

    # numba-cuda 0.30 looks this name up as it starts, but NumPy 2.5 has dropped it.
    vars(np).setdefault("row_stack", np.vstack)
    code, _ = cuda.compile_ptx(_ported(kernel), types, cc=capability)
    return code.replace(re.findall(r"\.entry (\w+)", code)[0], ENTRY)


def _assembled(code: str, capability: tuple[int, ...]) -> bytes:
    """The driver could assemble it too, but only if it is as new as the compiler."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return bytes(Linker(ObjectCode.from_ptx(code.encode()), options=options).link("cubin").code)


def cubin(
    kernel: Callable[..., None], types: tuple[Any, ...], capability: tuple[int, ...]
) -> bytes:
    key = repr((_identity([kernel, cubin]), types, capability, version("numba-cuda")))
    folder = Path(numba.config.CACHE_DIR or user_cache_dir("numba"), "roughsig-cuda")
    file = folder / f"{kernel.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:20]}.cubin"
    with contextlib.suppress(OSError):
        return file.read_bytes()
    code = _assembled(ptx(kernel, types, capability), capability)
    with contextlib.suppress(OSError):  # no writable cache folder, or a full disk
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(code)
        os.replace(draft.name, file)
    return code
