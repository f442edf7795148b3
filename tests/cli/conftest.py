import json
import shlex

import numpy as np
import pytest

from roughsig.cli import main


class Command:
    """Runs `roughsig` in this process, in a folder of its own."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, status=0):
        try:
            returned = main(shlex.split(line))
        except SystemExit as stop:
            returned = stop.code
        out, err = self.capsys.readouterr()
        assert returned == status, err
        return err if status else out

    def json(self, line):
        return json.loads(self(f"{line} --json"))


@pytest.fixture
def roughsig(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def table(tmp_path):
    """Writes named columns as a CSV file."""

    def write(name, /, **columns):
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()))
        lines = [",".join(columns), *(",".join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines) + "\n")

    return write


@pytest.fixture
def walk(rng, table):
    """walk.csv: 210 points of two channels in unlike units, beside columns that are no channels."""
    points = np.cumsum(rng.normal(size=(210, 2)), axis=0) * [100, 0.01]
    n = np.arange(210)
    table("walk.csv", row=n + 1, time=n / 50, a=points[:, 0], b=points[:, 1], ok=n % 3 == 0)
    return points
