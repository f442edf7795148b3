import os
import subprocess
import sys

import numpy as np
import other_processor


def test_narrow_lanes_with_bounds_checks_agree_and_compile_for_arm(tmp_path):
    settings = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, other_processor.__file__, tmp_path / "results.npy"]
    printed = subprocess.check_output(command, env=os.environ | settings, text=True)
    compiled, with_vector_multiply_adds = map(int, printed.split())
    assert compiled >= 10 and with_vector_multiply_adds >= 5
    np.testing.assert_allclose(
        np.load(tmp_path / "results.npy"), other_processor.results(), atol=1e-6
    )
