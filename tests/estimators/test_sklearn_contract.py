import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import roughsig as rs
from roughsig.sklearn import (
    SignatureClassifier,
    SignatureOutlierDetector,
    SignatureRegressor,
    SignatureTransformer,
)

METHODS = {
    SignatureClassifier: "predict_proba",
    SignatureRegressor: "predict",
    SignatureOutlierDetector: "score_samples",
    SignatureTransformer: "transform",
}
every_estimator = pytest.mark.parametrize("kind", METHODS)


@pytest.fixture
def turning(rng):
    """Noisy circles, run one way or the other."""
    y = np.arange(24) % 2
    angle = np.linspace(0, 6, 20) * (2 * y[:, None] - 1) + rng.uniform(0, 7, (24, 1))
    return np.stack([np.cos(angle), np.sin(angle)], -1) + rng.normal(size=(24, 20, 2)) / 20, y


def output(model, X):
    return np.asarray(getattr(model, METHODS[type(model)])(X))


@parametrize_with_checks([kind() for kind in METHODS])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_estimator
def test_every_layout_gives_the_same_result(kind, turning):
    X, y = turning
    model = kind().fit(X, y)
    expected = output(model, X)
    frames = [pd.DataFrame(path, columns=["a", "b"]) for path in X]
    nested = pd.DataFrame({name: [frame[name] for frame in frames] for name in "ab"})
    for other in list(X), frames, pd.concat(frames, keys=range(len(X))), nested:
        np.testing.assert_allclose(output(model, other), expected, atol=1e-6)
    for other in X.swapaxes(1, 2), [path.T for path in X]:
        flipped = kind(channels_first=True).fit(other, y)
        np.testing.assert_allclose(output(flipped, other), expected, atol=1e-6)
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(model)), X), expected)
    assert clone(model).get_params() == model.get_params()


@every_estimator
def test_a_case_does_not_depend_on_its_batch(kind, turning):
    X, y = turning
    ragged = [path[: 1 + i] for i, path in enumerate(X)]
    model = kind().fit(ragged, y)
    alone = np.concatenate([output(model, [path]) for path in ragged[::4]])
    np.testing.assert_allclose(alone, output(model, ragged)[::4], atol=1e-3)


@every_estimator
def test_columns_are_matched_by_name(kind, turning):
    frames = [pd.DataFrame(path, columns=["a", "b"]) for path in turning[0]]
    model = kind().fit(frames, turning[1])
    swapped = [frame[["b", "a"]] for frame in frames]
    np.testing.assert_array_equal(output(model, swapped), output(model, frames))
    with pytest.raises(ValueError, match=r"X\[0\] has the columns \['a', 'c'\]"):
        output(model, [frames[0].rename(columns={"b": "c"})])


@every_estimator
def test_bad_input_names_its_cause(kind, turning):
    X, y = turning
    model = kind().fit(X, y)
    with pytest.raises(ValueError, match=r"20 channels.*channels_first"):
        output(model, X.swapaxes(1, 2))
    for empty in [], X[:0]:
        with pytest.raises(ValueError, match="no cases"):
            output(model, empty)
    with pytest.raises(ValueError, match=r"if it is one path, pass \[X\]"):
        output(kind().fit(X[..., :1], y), X[0, :, :1])
    with pytest.raises(ValueError, match=r"X\[1\] has 19 channels.*channels_first"):
        kind().fit([path[i:].T for i, path in enumerate(X[:2])], y[:2])
    for other in "train.ts", iter(X), rs.RoughPath.from_path(X, 2, 3):
        with pytest.raises(TypeError, match="X must be an array, a list or a DataFrame"):
            kind().fit(other, y)
    masked = np.ma.masked_array(X.copy())
    masked[3, 5, 1] = np.ma.masked
    for holed in masked, masked.filled(np.nan), list(masked):
        with pytest.raises(ValueError, match="path 3, point 5, channel 1"):
            kind().fit(holed, y)


@every_estimator
def test_a_list_of_series_leaves_the_length_free(kind, turning):
    X, y = turning[0][..., 0], turning[1]
    model = kind().fit(list(X), y)
    np.testing.assert_array_equal(output(model, [X[0, :9]]), output(model, X[:1, :9, None]))


def test_tensors_count_as_their_values(turning):
    X = pytest.importorskip("torch").tensor(turning[0], requires_grad=True).float()
    wanted = SignatureTransformer().fit_transform(turning[0].astype("f4"))
    for given in X, list(X):
        found = SignatureTransformer().fit_transform(given)
        np.testing.assert_array_equal(found, wanted, strict=True)


@every_estimator
def test_input_is_left_as_it_was(kind, turning):
    X, y = turning
    before = X.copy()
    output(kind().fit(X, y), X)
    np.testing.assert_array_equal(X, before)


def test_a_pipeline_of_ragged_cases_in_a_parallel_search(turning):
    X, y = turning
    ragged = [path[: 15 + i % 5] for i, path in enumerate(X)]
    pipeline = make_pipeline(SignatureTransformer(), StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"signaturetransformer__depth": [1, 2]}, cv=2, n_jobs=2)
    search.fit(ragged, y)
    assert search.best_params_ == {"signaturetransformer__depth": 2}  # area shows the direction
    assert search.best_score_ == 1


def test_a_gram_matrix_feeds_a_support_vector_machine(turning):
    X, y = turning
    gram = rs.SignatureKernel(normalize=True, tol=1e-3).gram(X / 2)
    assert cross_val_score(SVC(kernel="precomputed"), gram, y, cv=3).min() == 1
