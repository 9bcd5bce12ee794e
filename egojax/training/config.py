"""Finding a config, overriding it, and turning it into typed settings."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import difflib
import importlib.resources
import json
import os
import runpy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from egojax.errors import UserError, first_line
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing, TrainingData, numbered_classes

ConfigLike: TypeAlias = ConfigDict | str | os.PathLike[str]


def bundled_configs() -> list[str]:
    files = importlib.resources.files("egojax.configs").iterdir()
    return sorted(f.name.removesuffix(".py") for f in files if f.name[0] != "_" and ".py" in f.name)


def load_config(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A bundled name, or a Python file with `get_config()`, which is run.

    Args:
        overrides: Values by dotted name, such as `{"optimizer.learning_rate": 3e-4}`. Text is
            read as the type of the setting.
    """
    if isinstance(config, ConfigDict):
        loaded = ConfigDict(config.to_dict())
    elif config in bundled_configs():
        loaded = importlib.import_module(f"egojax.configs.{config}").get_config()
    else:
        loaded = _run_file(Path(config))
    current = flatten_dict(loaded.to_dict(), sep=".")
    for name, value in (overrides or {}).items():
        if name not in current:
            raise UserError(f"the config has no setting {name!r}{_suggest(name, list(current))}")
        loaded.update_from_flattened_dict({name: _as_type_of(current[name], value, name)})
    return loaded.lock()


def _run_file(path: Path) -> ConfigDict:
    if not path.is_file() or path.suffix != ".py":
        raise UserError(
            f"{path}: neither a .py file nor a bundled config ({', '.join(bundled_configs())})"
        )
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise UserError(f"{path}: its get_config() is missing or failed ({cause})") from None
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return an ml_collections.ConfigDict")
    return config


def _suggest(name: str, names: list[str]) -> str:
    close = [known for known in names if known.endswith(f".{name}")]
    close = close or difflib.get_close_matches(name, names, 1)
    return f"; did you mean {close[0]!r}?" if close else f"; it has {', '.join(names)}"


def _as_type_of(current: Any, value: Any, name: str) -> Any:
    given = value
    if isinstance(value, str) and not isinstance(current, str):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value.capitalize())
    if isinstance(current, tuple) and isinstance(value, list | tuple):
        return tuple(_as_type_of(current[0], item, name) for item in value)
    if type(current) is float and type(value) is int:
        return float(value)
    if type(value) is not type(current):
        raise UserError(
            f"{name}={given}: expected a value like {current!r} ({type(current).__name__})"
        )
    return value


def as_json(config: ConfigDict) -> dict[str, Any]:
    return json.loads(json.dumps(config.to_dict()))


@contextlib.contextmanager
def checking_config() -> Iterator[None]:
    """Around code that builds typed settings, whose constructors check their values."""
    try:
        yield
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"the config is not usable: {first_line(error)}") from None


def model_spec(config: ConfigDict) -> ModelSpec:
    with checking_config():
        spec = ModelSpec(config.architecture, config.model.to_dict(), Preprocessing(**config.input))
        spec = ModelSpec.from_json(spec.to_json())
        build(spec)
    return spec


def released_spec(config: ConfigDict, classes: Sequence[str] = ()) -> ModelSpec:
    """For weights from a PyTorch file, which are taken to have seen the config's real split."""
    with checking_config():
        seen = TrainingData(config.data.dataset, config.data.split, origin=config.data.dataset)
    spec = dataclasses.replace(model_spec(config), trained_on=(seen,))
    task = build(spec)
    if not task.predicts_actions:
        return spec
    return dataclasses.replace(
        spec, classes=tuple(classes) or numbered_classes(task.module.classes)
    )
