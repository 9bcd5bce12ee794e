"""Finding a config, and overriding its settings."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import difflib
import importlib.resources
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from egojax.errors import UserError
from egojax.system.plugins import run_file
from egojax.tasks.spec import ModelSpec
from egojax.training.defaults import with_run_settings

ConfigLike: TypeAlias = ConfigDict | str | os.PathLike[str]


def bundled_configs() -> list[str]:
    files = importlib.resources.files("egojax.configs").iterdir()
    return sorted(f.name.removesuffix(".py") for f in files if f.name[0] != "_" and ".py" in f.name)


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a bundled config by its name, or runs a Python file that has `get_config()`.

    Args:
        overrides: Values by dotted name, such as `{"optimizer.learning_rate": 3e-4}`. Text is
            read as the type of the setting.
    """
    if isinstance(config, ConfigDict):
        loaded = config
    elif config in bundled_configs():
        loaded = importlib.import_module(f"egojax.configs.{config}").get_config()
    else:
        loaded = _run_file(Path(config))
    current = flatten_dict(with_run_settings(loaded.to_dict()), keep_empty_nodes=True, sep=".")
    for name, value in (overrides or {}).items():
        if name not in current:
            raise UserError(f"the config has no setting {name!r}{_suggest(name, list(current))}")
        current[name] = _as_type_of(current[name], value, name)
    loaded = ConfigDict(unflatten_dict(current, sep="."))
    kept = [name for name in loaded.inherit.split(",") if name not in (overrides or {})]
    loaded.inherit = ",".join(kept)
    return loaded.lock()


def inheriting(config: ConfigDict, source: ModelSpec) -> ConfigDict:
    """Returns the config with the settings that `config.inherit` names as that model has them."""
    theirs = {"model": dict(source.settings), "input": dataclasses.asdict(source.preprocessing)}
    values = flatten_dict(theirs, sep=".")
    names = [name for name in map(str.strip, config.inherit.split(",")) if name in values]
    config = load_config(config)
    config.update_from_flattened_dict({name: values[name] for name in names})
    return config


def _run_file(path: Path) -> ConfigDict:
    if not path.is_file() or path.suffix != ".py":
        raise UserError(
            f"{path}: neither a .py file nor a bundled config ({', '.join(bundled_configs())})"
        )
    get_config = run_file(path).get("get_config")
    config = get_config() if get_config else None
    if not isinstance(config, ConfigDict):
        raise UserError(
            f"{path}: must have a get_config() that returns an ml_collections.ConfigDict"
        )
    return config


def _suggest(name: str, names: list[str]) -> str:
    close = [known for known in names if known.endswith(f".{name}")]
    close = close or difflib.get_close_matches(name, names, 1)
    return f"; did you mean {close[0]!r}?" if close else f"; it has {', '.join(names)}"


def _as_type_of(current: Any, value: Any, name: str) -> Any:
    given = value
    if isinstance(value, str) and not isinstance(current, str):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.capitalize() if value.isalpha() else value)
    if current is None:  # It has no type to keep, so text that is no literal stays text.
        return value
    if isinstance(current, tuple | list):
        items = value if isinstance(value, list | tuple) else [value]
        return type(current)(_as_type_of(next(iter(current), None), item, name) for item in items)
    if type(current) is float and type(value) is int:
        return float(value)
    if type(value) is not type(current):
        raise UserError(
            f"{name}={given}: expected a value like {current!r} ({type(current).__name__})"
        )
    return value
