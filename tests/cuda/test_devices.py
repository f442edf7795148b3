import importlib.util
import pickle

import numpy as np
import pytest

import roughsig as rs
from roughsig._engine import cuda

X = np.eye(3)[None]
CALLS = [
    lambda device: rs.signature(X, 2, device=device),
    lambda device: rs.SignatureKernel(device=device).gram(X),
]


@pytest.mark.parametrize("call", CALLS)
def test_cuda_where_there_is_none_is_a_clear_error(call):
    pytest.importorskip("numba_cuda")
    with pytest.raises((RuntimeError, ValueError), match=r"no NVIDIA GPU|no GPU cuda:99"):
        call("cuda:99")


def test_a_missing_extra_names_the_install_command(monkeypatch):
    cuda._backend.cache_clear()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[cuda\]"):
        CALLS[0]("cuda")


@pytest.mark.parametrize("call", CALLS)
def test_device_names(call):
    assert (call("cpu") == call(None)).all()
    for name in ("gpu", "cuda:", "cuda:-1", "cpu:x", 0):
        with pytest.raises(ValueError, match="device must be"):
            call(name)


def test_a_kernel_for_a_gpu_is_a_plain_value_on_any_machine():
    kernel = rs.SignatureKernel(device="cuda:1")
    assert pickle.loads(pickle.dumps(kernel)) == kernel
