import numpy as np
import pandas as pd
import pytest

import roughsig as rs
from roughsig.sklearn import SignatureTransformer
from roughsig.sklearn.transformer import KINDS

TRANSFORMS = [{}, {"time": True, "lead_lag": True}, {"basepoint": True, "lags": [2], "time": True}]


@pytest.fixture
def recording(rng):
    index = pd.date_range("2024-01-01", periods=300, freq="h", name="when")
    return pd.DataFrame(rng.normal(size=(300, 2)).cumsum(axis=0), index, ["bid", "ask"])


def test_features_have_their_textbook_values_and_names():
    corner = [pd.DataFrame({"x": [0.0, 2, 2], "y": [0.0, 0, 3]})]
    table = SignatureTransformer(2).set_output(transform="pandas").fit_transform(corner)
    expected = {"(x)": 2, "(y)": 3, "(x,x)": 2, "(x,y)": 6, "(y,x)": 0, "(y,y)": 4.5}
    assert table.iloc[0].to_dict() == expected
    logs = SignatureTransformer(2, kind="logsignature").set_output(transform="pandas")
    assert logs.fit_transform(corner)["[x,y]"].item() == 3
    jumps = SignatureTransformer(2, kind="semimartingale").set_output(transform="pandas")
    assert jumps.fit_transform(corner).loc[0, ["[y,y]", "[y][y]"]].tolist() == [9, 0]


def test_a_lone_channel_gets_time(rng):
    X = rng.normal(size=(5, 9))
    model = SignatureTransformer(3).fit(X)
    np.testing.assert_allclose(model.transform(X), rs.signature(rs.add_time(X[..., None]), 3))
    assert model.get_feature_names_out()[0] == "(time)"


@pytest.mark.parametrize("transforms", TRANSFORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_rolling_rows_are_their_windows_alone(kind, transforms, recording):
    settings = {"depth": 2, "kind": kind, "width": 8, "standardize": False, **transforms}
    table = SignatureTransformer(window=20, step=3, **settings).fit_transform(recording)
    assert table.index.equals(recording.index[19::3])
    windows = [recording[i : i + 20] for i in range(0, 281, 3)]
    alone = SignatureTransformer(**settings).fit(windows)
    np.testing.assert_allclose(table, alone.transform(windows), rtol=1e-9, atol=1e-9)
    assert table.columns.tolist() == alone.get_feature_names_out().tolist()


@pytest.mark.parametrize("transforms", TRANSFORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_appending_rows_changes_no_earlier_row(kind, transforms, recording):
    model = SignatureTransformer(2, kind=kind, window=20, width=8, **transforms)
    recording.iloc[200:] *= 1e9
    whole = model.fit_transform(recording)
    for rows in 20, 21, 57, 200:
        early = model.fit_transform(recording[:rows])
        pd.testing.assert_frame_equal(early, whole[: rows - 19], check_exact=True)


def test_recordings_in_other_forms(recording):
    model = SignatureTransformer(2, window=10)
    table = model.fit_transform(recording)
    pd.testing.assert_frame_equal(
        model.fit_transform(recording.reset_index()), table, check_freq=False
    )
    np.testing.assert_array_equal(model.fit_transform(recording.to_numpy()), table)
    assert model.fit_transform(recording["bid"])["(bid)"].equals(
        model.transform(recording[["bid"]])["(bid)"]
    )
    assert model.fit_transform(recording.astype("float32")).dtypes.eq("float32").all()


def test_windows_of_cases_lie_side_by_side(rng):
    X = rng.normal(size=(3, 12, 2))
    model = SignatureTransformer(2, window=6, step=6).fit(X)
    halves = np.hstack([rs.signature(X[:, :6], 2), rs.signature(X[:, 6:], 2)])
    np.testing.assert_allclose(model.transform(X), halves)
    assert model.get_feature_names_out()[-1] == "window 2 (x2,x2)"
    with pytest.raises(ValueError, match=r"X\[1\] has 1 windows"):
        model.transform([X[0], X[1, :8]])


def test_a_table_by_case_and_time_gives_a_table_by_case(recording):
    cases = pd.concat({"late": recording[100:], "early": recording[:100]})
    table = SignatureTransformer(1).fit_transform(cases)
    assert table.index.tolist() == ["late", "early"]
    np.testing.assert_allclose(table.loc["early"], recording.iloc[99] - recording.iloc[0])


def test_refusals(recording):
    days = recording.index
    for index in days, days.to_period(), days.astype(object), days.astype(str):
        SignatureTransformer(window=5).fit(recording.set_axis(index))
        with pytest.raises(ValueError, match="newest-first"):
            SignatureTransformer(window=5).fit(recording.set_axis(index)[::-1])
    with pytest.raises(ValueError, match="window is 500 points, but X has only 300"):
        SignatureTransformer(window=500).fit_transform(recording)
    with pytest.raises(ValueError, match="kind must be one of"):
        SignatureTransformer(kind="fourier").fit([recording])
    with pytest.raises(ValueError, match="overflow float32"):
        SignatureTransformer(4).fit_transform([1e12 * recording.astype("float32")])
