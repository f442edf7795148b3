import io
import time

import numpy as np
import pytest
from matplotlib.figure import Figure

import roughsig as rs
from roughsig import plots
from roughsig._engine import threads
from roughsig.files import read_paths


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=20)


def texts(labels):
    return [label.get_text() for label in labels]


def test_a_gram_matrix_is_ordered_by_label_and_labels_stay_text(ax):
    gram = np.arange(9.0).reshape(3, 3)
    plots.plot_gram(gram, ["b", r"$\nonsense$", "b"], ax=ax)
    assert (ax.images[0].get_array() == gram[np.ix_([1, 0, 2], [1, 0, 2])]).all()
    assert texts(ax.get_yticklabels()) == [r"\$\nonsense\$", "b"]
    with pytest.raises(ValueError, match="expected 3 labels"):
        plots.plot_gram(gram, ["a"], ax=ax)


def test_paths_show_their_partition(ax):
    path = np.array([[0, 0], [0.01, 0], [0.01, 5.0]])
    plots.plot_paths(path, rs.SignatureKernel().plan(path), ax=ax)
    line, dots = (line.get_xydata() for line in ax.lines)
    assert (line == path).all()
    assert len(dots) > 4
    np.testing.assert_allclose(dots[1:], np.linspace(path[1], path[2], len(dots) - 1), atol=1e-7)


@pytest.mark.parametrize("projection", [None, "3d"])
def test_the_surface_has_s_across_and_t_up(projection):
    x, y = np.linspace([0, 0], [1, 0], 4), np.linspace([0, 0], [1, 1], 7)
    ax = Figure().add_subplot(projection=projection)
    plots.plot_surface(rs.SignatureKernel().solve(x, y), ax=ax)
    limits = ax.xy_dataLim if projection else ax.dataLim
    assert limits.extents.tolist() == [0, 0, 3, 6]


def test_levels_are_labelled_bars(ax):
    plots.plot_levels([3.0, 4, 4.5, 6, 6, 8], ["u", "v"], ax=ax)
    assert texts(ax.get_xticklabels()) == ["(u)", "(v)", "(u,u)", "(u,v)", "(v,u)", "(v,v)"]
    assert texts(ax.get_legend().texts) == ["level 1, norm 5", "level 2, norm 12.5"]


def test_windows_lie_under_their_recording_and_skipped_ones_are_blank(tmp_path):
    values = np.sin(np.arange(40.0))
    values[12] = np.nan
    np.savez(tmp_path / "log.npz", x=values, t=np.arange(40) * 2.0)
    windows = read_paths(tmp_path / "log.npz", window=10, missing="skip")
    figure = plots.plot_windows(np.eye(3), windows, figure=Figure())
    [mesh] = figure.axes[1].collections
    assert mesh.get_coordinates()[0, :, 0].tolist() == [0, 20, 40, 60, 78]
    assert mesh.get_array().mask.all(axis=0).tolist() == [False, True, False, False]

    figure = plots.plot_scores([1, 5, 2], windows, marked=[1], figure=Figure())
    assert figure.axes[1].lines[0].get_xydata().tolist() == [[9, 1], [49, 5], [69, 2]]


def test_a_long_recording_keeps_its_spikes(ax, tmp_path):
    np.save(tmp_path / "log.npy", np.eye(1, 100_000, 54_321)[0])
    plots.plot_recording(read_paths(tmp_path / "log.npy"), ax=ax)
    x, y = ax.lines[0].get_data()
    assert len(x) < 5000
    assert abs(x[y.argmax()] - 54_321) < 100


def test_long_calls_show_progress_only_on_request(capsys):
    threads.run(time.sleep, [0.1] * 2, seconds=1.0)
    assert capsys.readouterr() == ("", "")
    with rs.show_progress("solving"), rs.threads(1):
        threads.run(time.sleep, [0.1] * 5, seconds=1.0)
    out, err = capsys.readouterr()
    assert not out
    assert "solving" in err
