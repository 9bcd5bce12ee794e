"""Running a user's own Python file: a config, or code that registers a model or an estimator."""

from __future__ import annotations

import importlib
import importlib.util
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from egojax.errors import UserError

_users_packages = {"<run_path>"}


def raised_in_users_code(error: BaseException) -> bool:
    """Tells whether the error passed through a user's module, whose author needs the traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    names = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    return bool(names & _users_packages)


def note_users_code(thing: Any) -> None:
    """Remembers the package that defines something which a user has registered."""
    _users_packages.update({thing.__module__.partition(".")[0]} - {"egojax"})


def run_file(path: Path) -> dict[str, Any]:
    """Runs a file and returns its globals. It can import the files beside it."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    return runpy.run_path(str(path))


def load_plugin(name: str) -> None:
    """Runs a `.py` file, or imports an installed module."""
    if name.endswith(".py"):
        run_file(Path(name))
    elif name.partition(".")[0].isidentifier() and importlib.util.find_spec(name.partition(".")[0]):
        importlib.import_module(name)
    else:
        raise UserError(f"--plugin {name}: is neither a .py file nor an installed module")
