"""scikit-learn estimators for time series."""

from roughsig._engine.extras import require_extra

require_extra("sklearn", "sklearn", "roughsig.sklearn")

from roughsig.sklearn.identifier import SystemIdentifier  # noqa: E402
from roughsig.sklearn.outliers import SignatureOutlierDetector  # noqa: E402
from roughsig.sklearn.reservoir import ReservoirRegressor  # noqa: E402
from roughsig.sklearn.supervised import SignatureClassifier, SignatureRegressor  # noqa: E402
from roughsig.sklearn.transformer import SignatureTransformer  # noqa: E402

__all__ = [
    "ReservoirRegressor",
    "SignatureClassifier",
    "SignatureOutlierDetector",
    "SignatureRegressor",
    "SignatureTransformer",
    "SystemIdentifier",
]
