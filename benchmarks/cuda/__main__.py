"""Check values and gradients against the CPU on a real GPU, and print the benchmark."""

import os
import sys
import time

import torch

from benchmarks.cuda import rows
from benchmarks.cuda.checks import checks

if not torch.cuda.is_available():
    sys.exit("this command needs an NVIDIA GPU, and a CUDA build of PyTorch")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
print(torch.cuda.get_device_name())
start, failures = time.perf_counter(), 0
for name, check in checks():
    gap, allowed = check()
    failures += not gap <= allowed
    print(f"{name:<58} {gap:9.0e}  {'ok' if gap <= allowed else 'WRONG'}", flush=True)
for row in rows():
    print(row, flush=True)
print(f"{failures} wrong, in {time.perf_counter() - start:.0f} s")
sys.exit(failures > 0)
