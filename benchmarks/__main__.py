"""The one benchmark command."""

import argparse
import importlib
import pkgutil
from pathlib import Path

import roughsig as rs

AREAS = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if not module.name.startswith("_") and module.name != "picture"
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("areas", nargs="*", help=f"any of {', '.join(AREAS)}; by default all")
parser.add_argument("--data", type=Path, help="a folder of recordings, for the rows that use one")
options = parser.parse_args()
for area in options.areas or AREAS:
    print(f"\n{area}")
    with rs.threads(1):
        for row in importlib.import_module(f"benchmarks.{area}").rows(options.data):
            print(row, flush=True)
