# The public names, for type checkers and editors: `__init__.py` imports them lazily.

from roughsig import algebra as algebra
from roughsig import dynamics as dynamics
from roughsig._engine.threads import threads as threads
from roughsig.algebra.letters import semimartingale_words as semimartingale_words
from roughsig.algebra.words import signature_labels as signature_labels
from roughsig.algebra.words import signature_words as signature_words
from roughsig.algebra.words import split_levels as split_levels
from roughsig.dynamics.reservoir import RandomizedSignature as RandomizedSignature
from roughsig.kernels.errors import AccuracyError as AccuracyError
from roughsig.kernels.kernel import SignatureKernel as SignatureKernel
from roughsig.kernels.kernel import semimartingale_kernel as semimartingale_kernel
from roughsig.kernels.solvers import LogPDE as LogPDE
from roughsig.kernels.solvers import PredictorCorrector as PredictorCorrector
from roughsig.kernels.static import RBF as RBF
from roughsig.kernels.static import Linear as Linear
from roughsig.kernels.static import Matern as Matern
from roughsig.kernels.static import Polynomial as Polynomial
from roughsig.kernels.static import RationalQuadratic as RationalQuadratic
from roughsig.paths.rough import RoughPath as RoughPath
from roughsig.paths.transforms import add_basepoint as add_basepoint
from roughsig.paths.transforms import add_lags as add_lags
from roughsig.paths.transforms import add_time as add_time
from roughsig.paths.transforms import lead_lag as lead_lag
from roughsig.progress_bar import show_progress as show_progress
from roughsig.signatures.public import dyadic_intervals as dyadic_intervals
from roughsig.signatures.public import expected_signature as expected_signature
from roughsig.signatures.public import interval_signatures as interval_signatures
from roughsig.signatures.public import logsignature as logsignature
from roughsig.signatures.public import prefix_signatures as prefix_signatures
from roughsig.signatures.public import signature as signature
from roughsig.signatures.public import window_signatures as window_signatures
from roughsig.signatures.semimartingale import semimartingale_signature as semimartingale_signature
from roughsig.signatures.stream import SignatureStream as SignatureStream
from roughsig.stats.discrepancy import kernel_score as kernel_score
from roughsig.stats.discrepancy import mmd_squared as mmd_squared
from roughsig.stats.permutation import two_sample_test as two_sample_test

__version__: str
