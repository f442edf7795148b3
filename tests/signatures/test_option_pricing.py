import runpy
from pathlib import Path

import numpy as np
import pytest


def test_the_example_prices_and_hedges(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "option_pricing.py"))
    example["main"](["--plot", str(tmp_path / "hedges.png")])
    lines = capsys.readouterr().out.replace("+-", "").splitlines()[2:6]
    table = np.array([line.split()[2:] for line in lines], float)
    exact, price, error, mean, noise, hedged, delta, unhedged = table.T
    np.testing.assert_allclose(exact[[0, 2]], [0.079788, 0.079656], atol=6e-6)
    assert (abs(price - exact) < 3 * error).all() and (abs(mean - exact) < 3 * noise).all()
    assert (error < noise / 5).all()
    assert (delta < hedged).all() and (hedged < unhedged / 5).all()
    assert (tmp_path / "hedges.png").stat().st_size > 10_000
