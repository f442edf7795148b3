"""Statistics of samples of paths, from the signature kernel."""

from roughsig.stats.discrepancy import kernel_score, mmd_squared
from roughsig.stats.permutation import TwoSampleResult, two_sample_test

__all__ = ["TwoSampleResult", "kernel_score", "mmd_squared", "two_sample_test"]
