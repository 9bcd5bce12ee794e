"""Finding a config, overriding it, and turning it into typed settings."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import difflib
import importlib.resources
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from egojax.errors import UserError, first_line
from egojax.system.plugins import blaming, run_file
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing, TrainingData, numbered_classes
from egojax.training.defaults import with_run_settings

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
        loaded = config
    elif config in bundled_configs():
        loaded = importlib.import_module(f"egojax.configs.{config}").get_config()
    else:
        loaded = _run_file(Path(config))
    loaded = ConfigDict(with_run_settings(loaded.to_dict()))
    current = flatten_dict(loaded.to_dict(), sep=".")
    for name, value in (overrides or {}).items():
        if name not in current:
            raise UserError(f"the config has no setting {name!r}{_suggest(name, list(current))}")
        loaded.update_from_flattened_dict({name: _as_type_of(current[name], value, name)})
    kept = [name for name in loaded.inherit.split(",") if name not in (overrides or {})]
    loaded.inherit = ",".join(kept)
    return loaded.lock()


def inheriting(config: ConfigDict, source: ModelSpec) -> ConfigDict:
    """With the settings that `config.inherit` names as that model has them."""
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
    with blaming(f"{path}: get_config()"):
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
        name = config.data.dataset
        footage = ("egtea/OP*",) if name == "gtea_gaze_plus" else (f"{name}/*",)
        seen = TrainingData(name, config.data.split, origin=name, footage=footage)
    spec = dataclasses.replace(model_spec(config), trained_on=(seen,))
    task = build(spec)
    if not task.predicts_actions:
        return spec
    return dataclasses.replace(
        spec, classes=tuple(classes) or numbered_classes(task.module.classes)
    )
