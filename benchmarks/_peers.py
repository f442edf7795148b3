"""The peers' signature kernels, and the choice of their best settings."""

import functools
import warnings

import jax
import numpy as np
import pysiglib
from tensordev.kernel import higher_order_kernel

import roughsig as rs
from benchmarks._harness import best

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


def settings_within(tol, paths, static):
    """Of each of pySigLib's methods, the first setting that meets `tol` on these paths."""
    truth, found = rs.SignatureKernel(static, 1e-10).gram(paths.astype(float)), {}
    for setting in SETTINGS:
        method = setting.get("method")
        if method not in found and error(pysiglib_gram(paths, static, setting), truth) <= tol:
            found[method] = setting
    return list(found.values())


def fastest_within(tol, paths, static):
    """pySigLib's quickest setting that meets `tol` on the first few paths."""
    run = functools.partial(pysiglib_gram, few := paths[:6].copy(), static)
    return min(settings_within(tol, few, static), key=lambda s: best(lambda: run(s), 0.01))


def described(setting):
    return (
        f"order {setting['order']}" if "order" in setting else f"dyadic {setting['dyadic_order']}"
    )


def tensordev_gram(paths, degree, block, refinement=0):
    return jax.block_until_ready(higher_order_kernel(
        paths, paths, log_steps=(block, block), log_degree=(degree, degree), pairwise=True,
        backend="wavefront", dyadic_order=refinement,
    ))  # fmt: skip
