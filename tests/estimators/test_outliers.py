import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score

from roughsig.files import read_paths
from roughsig.sklearn import SignatureOutlierDetector


def circles(rng, count, turn=1):
    angle = turn * np.linspace(0, 12, 40) + rng.uniform(0, 7, (count, 1))
    return np.stack([np.cos(angle), np.sin(angle)], -1) + rng.normal(size=(count, 40, 2)) / 10


@pytest.mark.parametrize("fault", ["reversed", "shifted", "noisy", "stuck", "spike", "glitch"])
def test_each_kind_of_fault_scores_below_the_normal_cases(fault, rng):
    detector, X = SignatureOutlierDetector().fit(circles(rng, 300)), circles(rng, 10)
    pulse = np.arange(40)[:, None] == 20
    faulty = {
        "reversed": X[:, ::-1],
        "shifted": X + 1,
        "noisy": X + rng.normal(size=X.shape) / 2,
        "stuck": X * [1, 0],
        "spike": X + 5 * pulse,
        "glitch": X + 1e300 * pulse,
    }[fault]
    assert detector.score_samples(faulty).max() < detector.score_samples(circles(rng, 50)).min()
    assert (detector.predict(faulty) == -1).all()


def test_the_false_alarm_rate_is_the_contamination(rng):
    reference = circles(rng, 1000)
    detector = SignatureOutlierDetector(contamination=0.1).fit(reference)
    assert (detector.predict(reference) == -1).mean() == pytest.approx(0.1, abs=0.002)
    assert (detector.predict(circles(rng, 2000)) == -1).mean() == pytest.approx(0.1, abs=0.03)


def test_a_spike_in_the_reference_hides_nothing(rng):
    reference = circles(rng, 300)
    reference[0, 5] = 1e6
    detector = SignatureOutlierDetector().fit(reference)
    assert (detector.predict(circles(rng, 10, turn=-1)) == -1).all()


def test_many_channels(rng):
    X = rng.normal(size=(120, 20, 40))
    X[-1, :, :4] += np.linspace(0, 8, 20)[:, None]
    assert SignatureOutlierDetector().fit(X[:100]).score_samples(X[100:]).argmin() == 19


def test_water_events_are_found_better_than_by_an_isolation_forest(data):
    file = data / "long" / "1_gecco2018_water_quality.csv.gz"
    log = read_paths(file, target="EVENT", missing="ffill")
    windows = sliding_window_view(log.paths[0], 60, axis=0)[::30].swapaxes(1, 2)
    events = sliding_window_view(np.asarray(log.targets[0], bool), 60)[::30].any(axis=1)[1000:]
    ours = SignatureOutlierDetector().fit(windows[:1000]).score_samples(windows[1000:])
    flat = windows.reshape(len(windows), -1)
    forest = IsolationForest(random_state=0).fit(flat[:1000]).score_samples(flat[1000:])
    assert average_precision_score(events, -ours) > average_precision_score(events, -forest)
