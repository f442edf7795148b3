"""The peers' signature kernels, and the choice of their best settings."""

import functools
import warnings

import jax
import numpy as np
import pysiglib
from tensordev.kernel import higher_order_kernel

import roughsig as rs
from benchmarks._harness import Row, best

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", module="pysiglib|benchmarks")

SETTINGS = [{"dyadic_order": k} for k in (0, 1, 2)]
SETTINGS += [{"method": "polynomial", "order": k} for k in (2, 3, 4, 5, 7)]


def error(found, truth):
    """The largest, on the scale of a Gram matrix's tol."""
    norms = np.sqrt(truth.diagonal())
    return float((abs(found - truth) / np.outer(norms, norms)).max())


def pysiglib_static(static, api=pysiglib):
    match static:
        case rs.RBF():
            return api.RBFKernel(2 * static.bandwidth**2)
        case rs.Matern():
            return getattr(api, f"Matern{2 * static.nu:.0f}2Kernel")(static.bandwidth)
        case rs.RationalQuadratic():
            return api.RationalQuadraticKernel(static.bandwidth, static.alpha)
        case rs.Polynomial():
            return api.PolynomialKernel(static.degree, static.offset)
    return None


def pysiglib_gram(paths, static, setting, api=pysiglib):
    static = pysiglib_static(static, api)
    return api.sig_kernel_gram(paths, paths, static_kernel=static, n_jobs=1, **setting)


def fastest_within(tol, paths, static):
    """pySigLib's quickest method and order that meets `tol` on the first few paths."""
    run = functools.partial(pysiglib_gram, few := paths[:6].copy(), static)
    truth, within = rs.SignatureKernel(static, 1e-10).gram(few.astype(float)), {}
    for setting in SETTINGS:
        if (method := setting.get("method")) not in within and error(run(setting), truth) <= tol:
            within[method] = setting
    return min(within.values(), key=lambda s: best(functools.partial(run, s), 0.01))


def beside_pysiglib(job, ours, peer, tol, paths, static, target):
    """A row for `ours`, and the call `peer(setting)`, which is tried with several batch sizes.

    A batch that stays in cache makes pySigLib up to ten times as fast as its default does. The
    contenders take turns, so that a busy spell of the machine does not fall on one alone.
    """
    setting, times, others = fastest_within(tol, paths, static), [], []
    for batch in {min(max(side // paths.shape[1], 1), len(paths)) for side in (400, 800, 1600)}:
        times.append(best(ours, 0.1))
        others.append((best(peer(setting | {"max_batch": batch}), 0.1), batch))
    (seconds, batch), (name, value) = min(others), [*setting.items()][-1]
    return Row(job, min(times), seconds, "pySigLib", target, f"{name}={value}, max_batch={batch}")


def gram_row(job, paths, static=None, tol=1e-6, target=2, given=None):
    """`given` is the same batch in the form that roughsig gets."""
    ours = functools.partial(rs.SignatureKernel(static, tol).gram, given or paths)

    def peer(setting):
        return functools.partial(pysiglib_gram, paths, static, setting)

    return beside_pysiglib(job, ours, peer, tol, paths, static, target)


def tensordev_gram(paths, degree, block, refinement=0):
    return jax.block_until_ready(higher_order_kernel(
        paths, paths, log_steps=(block, block), log_degree=(degree, degree), pairwise=True,
        backend="wavefront", dyadic_order=refinement,
    ))  # fmt: skip
