import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_numpy_users_load_no_framework():
    run("""
import sys, roughsig
from toy_operations import *
assert np.allclose(waves(X, W), VALUE)
assert not {"torch", "jax"} & set(sys.modules)
""")


def test_jax_devices_are_kept_and_not_mixed():
    pytest.importorskip("jax")
    code = """
import jax, pytest
from toy_operations import *
first, second = jax.devices("cpu")
x = jax.device_put(X, second)
assert waves(x, W).devices() == {second}
assert jax.grad(lambda x: waves(x, W).sum())(x).devices() == {second}
with pytest.raises(ValueError, match="different devices"):
    waves(x, jax.device_put(W, first))
"""
    run(code, XLA_FLAGS="--xla_force_host_platform_device_count=2")


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_jit_of_large_arrays_does_not_deadlock_on_one_core():
    pytest.importorskip("jax")
    run("""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax
from toy_operations import *
gradient = jax.jit(jax.grad(lambda x: waves(x, W).sum()))
for _ in range(3):
    assert np.allclose(gradient(jax.numpy.tile(X, (300_000, 1)))[:4], BY_X, atol=1e-5)
""")
