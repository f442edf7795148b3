"""Optional dependencies: a missing one is an error that names the install command."""

import importlib.util


def require_extra(module: str, extra: str, what: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f'{what} needs the extra "{extra}": run  pip install ".[{extra}]"  in the roughsig '
            "source folder",
            name=module,
        )
