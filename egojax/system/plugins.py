"""Running a user's own Python file: a config, or code that registers a model or an estimator."""

from __future__ import annotations

import contextlib
import importlib
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from egojax.errors import UserError, first_line


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UserError(f"{source}: failed ({type(error).__name__}: {first_line(error)})") from None


def run_file(path: Path) -> dict[str, Any]:
    """Its globals. It can import the files beside it, unless a package has the same name."""
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    with blaming(path):
        return runpy.run_path(str(path))


def load_plugin(name: str) -> None:
    """A `.py` file, or an installed module."""
    if name.endswith(".py"):
        run_file(Path(name))
    else:
        with blaming(name):
            importlib.import_module(name)
