"""The examples on dynamics and statistics, in their quick modes."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from simulated_systems import hardening_spring, record

pytest.importorskip("matplotlib")
pytest.importorskip("sklearn")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example, checks its plot, and gives the numbers that it printed."""

    def numbers(name, *arguments):
        script = Path(__file__).parents[2] / "examples" / f"{name}.py"
        monkeypatch.setattr(sys, "argv", [*map(str, [script, tmp_path, *arguments]), "--quick"])
        runpy.run_path(str(script), run_name="__main__")
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return [*map(float, re.findall(r"-?\d[\d.e-]*", capsys.readouterr().out))]

    return numbers


def test_learn_sde(run):
    assert run("learn_sde")[-1] < 10


def test_train_fields(run):
    pytest.importorskip("torch")
    first, last, _ = run("train_fields")
    assert last < first / 2


def test_silverbox_on_a_simulated_spring(run, tmp_path):
    rows = np.hstack(record(hardening_spring, 2000, 0, 0.005))
    table = np.vstack([np.zeros((40650, 2)), rows])
    np.savetxt(tmp_path / "box.csv", table, "%.5f", ",", header="V1,V2", comments="")
    linear, signature = run("silverbox", tmp_path / "box.csv")[::3]
    assert signature < linear / 4


def test_error_against_width(run):
    errors = run("error_against_width")[2::3]
    assert errors[3] < errors[0] and errors[7] < errors[4]


def test_neural_sde(run, tmp_path, rng):
    pytest.importorskip("torch")
    prices = np.exp(0.01 * rng.normal(size=1600).cumsum())
    np.savetxt(tmp_path / "prices.csv", prices, header="close", comments="")
    model, walk = run("neural_sde", tmp_path / "prices.csv")[::2]
    assert -1 < walk < model < 1  # here the walk is the true law, and the score is proper


def test_regime_change(run):
    true, found = run("regime_change")
    assert abs(found - true) <= 200


def test_distribution_regression(run):
    assert run("distribution_regression")[-1] > 0.5
