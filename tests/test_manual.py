"""The manual's examples run, and it lists the public names, which are deliberate."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

import roughsig as rs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PACKAGES = ["algebra", "dask", "dynamics", "files", "plots", "sklearn"]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)


def test_examples_in_docstrings():
    sources = (path for path in ROOT.glob("src/**/*.py") if ">>>" in path.read_text("utf-8"))
    for path in sources:
        name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        assert not doctest.testmod(importlib.import_module(name)).failed


def test_the_stub_and_the_reference_list_the_public_names():
    stub = ast.parse((ROOT / "src/roughsig/__init__.pyi").read_text("utf-8"))
    names = {node.names[0].name for node in stub.body if isinstance(node, ast.ImportFrom)}
    assert names == {*rs.__all__, "algebra", "dynamics"}
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    for name in rs.__all__:
        assert getattr(rs, name).__doc__ and re.search(rf"\b{name}\b", reference)
    assert all(f"automodule:: roughsig.{package}\n" in reference for package in PACKAGES)


def test_the_mathematics_page_names_real_tests():
    page = (ROOT / "docs/mathematics.md").read_text("utf-8")
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    names = re.findall(r"`(test_\w+)`", page)
    assert len(names) > 20
    assert [name for name in names if f"def {name}(" not in tests] == []
