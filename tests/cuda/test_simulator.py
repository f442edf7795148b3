import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_kernels_in_the_simulator():
    pytest.importorskip("numba_cuda")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            Path(__file__).with_name("simulated.py"),
        ],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
        timeout=390,
    )
    assert done.returncode == 0, done.stdout + done.stderr
