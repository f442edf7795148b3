"""The CUDA back end beside pySigLib's CUDA build. Without a GPU there are no rows."""

import contextlib
import importlib.util
import time
from functools import partial

import torch

import roughsig as rs
from benchmarks._harness import Row, best, brownian

# The peer's settings, each family from the cheapest.
FAMILIES = [
    [{"dyadic_order": order} for order in range(4)],
    [{"method": "polynomial", "order": order} for order in (2, 3, 4, 5, 6, 8)],
]
GRAMS = [  # paths, points, channels, RBF, tol
    (32, 64, 4, False, 1e-6),
    (128, 128, 8, False, 1e-3),
    (128, 128, 8, False, 1e-6),
    (128, 128, 8, True, 1e-3),
    (128, 128, 8, True, 1e-6),
    (128, 256, 5, True, 1e-6),
    (1024, 32, 3, True, 1e-6),
    (512, 100, 17, False, 1e-6),
    (4, 8192, 8, True, 1e-4),
    (32, 4096, 3, False, 1e-3),
]
MMDS = [
    (n, length, 4, rbf, 1e-4) for n, length in ((32, 64), (64, 128), (128, 256)) for rbf in (0, 1)
]
SIGNATURES = [  # paths, points, channels, depth
    (32, 128, 4, 4),
    (128, 256, 4, 6),
    (128, 256, 8, 5),
    (1024, 128, 5, 4),
    (32, 1024, 16, 3),
    (1, 100_000, 3, 5),
]


def seconds(call) -> float:
    return best(lambda: (call(), torch.cuda.synchronize()), 0.1)


def paths(count, length, channels, seed=0):
    return torch.tensor(brownian(count, length, channels, seed=seed), device="cuda")


def peer():
    return (
        importlib.import_module("pysiglib.torch_api")
        if importlib.util.find_spec("pysiglib_cuda")
        else None
    )


def quickest(run, error, tol):
    """The peer's least time within `tol`, in either precision, and the setting that gave it."""
    found = []
    for dtype in (torch.float32, torch.float64) if peer() else ():
        for family in FAMILIES:
            for setting in family:
                with contextlib.suppress(Exception):  # out of memory, or past its limits
                    start = time.perf_counter()
                    reached = error(run(dtype, setting))
                    if reached <= tol:
                        note = f"{str(dtype)[6:]}, {' '.join(map(str, [*setting.items()][-1]))}"
                        found.append(
                            (seconds(partial(run, dtype, setting)), f"{reached:.0e} ({note})")
                        )
                    if reached <= tol or (found and time.perf_counter() - start > 1):
                        break
    torch.cuda.empty_cache()
    return min(found, default=(None, "never within tol"))


def statics(rbf):
    theirs = importlib.import_module("pysiglib").RBFKernel(2.0) if rbf and peer() else None
    return rs.RBF(1.0) if rbf else None, theirs


def gram_row(count, length, channels, rbf, tol) -> Row:
    x, (ours, theirs) = paths(count, length, channels), statics(rbf)
    truth, kernel = rs.SignatureKernel(ours, tol * 1e-3).gram(x), rs.SignatureKernel(ours, tol)
    norms, inputs = truth.diagonal().sqrt(), {torch.float64: x, torch.float32: x.float()}

    def error(gram):
        return float(((gram - truth) / norms / norms[:, None]).abs().max())

    def run(dtype, setting):
        z = inputs[dtype]
        batch = max(int(2e4 / length), 1)  # or it runs out of memory
        return peer().sig_kernel_gram(z, z, static_kernel=theirs, max_batch=batch, **setting)

    job = f"Gram {count} x {length} x {channels}, {'RBF' if rbf else 'linear'}, tol {tol:.0e}"
    mine, (other, note) = seconds(lambda: kernel.gram(x)), quickest(run, error, tol)
    return Row(job, mine, other, "pySigLib", 3, f"errors {error(kernel.gram(x)):.0e}, {note}")


def mmd_row(count, length, channels, rbf, tol) -> Row:
    (ours, theirs), both = statics(rbf), [paths(count, length, channels, seed) for seed in (0, 1)]
    inputs = {dtype: [z.to(dtype) for z in both] for dtype in (torch.float32, torch.float64)}

    def differentiate(function, dtype):
        x = inputs[dtype][0].detach().requires_grad_()
        value = function(x, inputs[dtype][1])
        return value.detach(), torch.autograd.grad(value, x)[0]

    def own(tol, dtype=torch.float32):
        return differentiate(partial(rs.mmd_squared, kernel=rs.SignatureKernel(ours, tol)), dtype)

    def run(dtype, setting):
        return differentiate(partial(peer().sig_mmd, static_kernel=theirs, **setting), dtype)

    def error(found):
        """Of the value, and of the gradient beside its largest entry."""
        of_gradient = (found[1] - truth[1]).abs().max() / truth[1].abs().max()
        return float(max(abs(found[0] - truth[0]), of_gradient))

    truth, mine = own(1e-9, torch.float64), seconds(lambda: own(tol))
    other, note = quickest(run, error, max(tol, error(own(tol))))
    job = f"MMD and gradient {count} x {length} x {channels}, {'RBF' if rbf else 'linear'}"
    return Row(job, mine, other, "pySigLib", 3, f"errors {error(own(tol)):.0e}, {note}")


def signature_rows(count, length, channels, depth, dtype=torch.float32, log=False):
    x = paths(count, length, channels).to(dtype)
    functions = [partial(rs.logsignature, basis="words") if log else rs.signature]
    if peer():
        functions.append(peer().log_sig if log else peer().sig)
        if log:
            importlib.import_module("pysiglib").prepare_log_sig(channels, depth, 1)
    tracked, bar = x.clone().requires_grad_(), functions[0](x, depth)
    job = (
        f"{'log-' * log}signature {count} x {length} x {channels}, depth {depth}, {str(dtype)[6:]}"
    )
    for name, call in (
        (job, lambda f: f(x, depth)),
        ("  and its gradient", lambda f: torch.autograd.grad(f(tracked, depth), tracked, bar)),
    ):
        times = [seconds(partial(call, function)) for function in functions]
        yield Row(name, times[0], times[1] if peer() else None, "pySigLib", 2)


def rows(data=None):
    if not torch.cuda.is_available():
        return
    yield from (gram_row(*job) for job in GRAMS)
    yield from (mmd_row(*job) for job in MMDS)
    for job in SIGNATURES:
        yield from signature_rows(*job)
    yield from signature_rows(*SIGNATURES[1], torch.float64)
    yield from signature_rows(*SIGNATURES[1], log=True)
