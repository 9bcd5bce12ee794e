"""From what a user gives as a MODEL to its folder, its spec and its weights."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from egojax.errors import UserError
from egojax.system.buckets import PathLike, as_path
from egojax.system.files import read_json
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables
from egojax.weights import hub, storage
from egojax.weights.fitting import import_state_dicts
from egojax.weights.torch_files import read_weight_file

RUN_FORMAT = 2
RUN_CONFIG, BEST_FOLDER = "config.json", "best"
_TRAIN_ONE = "train one with `egojax train live_gaze_finetune --data-dir DIR --workdir RUN`"


def locate(source: PathLike) -> Path:
    """Returns the path of a file or a folder. A Hub name is downloaded first."""
    return hub.download(source) if hub.is_on_hub(source) else as_path(source)


def find_model(source: PathLike) -> Path:
    """Returns the model's own folder. For a run that is its latest checkpoint, or its best."""
    path = locate(source)
    if (path / storage.SPEC_FILE).is_file() or hub.has_hub_layout(path):
        return path
    if steps := storage.saved_steps(path):
        best = storage.saved_steps(path / BEST_FOLDER)
        if best and _means_its_best(path):
            return storage.checkpoint_folder(path / BEST_FOLDER, best[-1])
        return storage.checkpoint_folder(path, steps[-1])
    raise UserError(f"{source}: {_next_step(path)}")


def _means_its_best(run: Path) -> bool:
    config = read_json(run / RUN_CONFIG, RUN_FORMAT) if (run / RUN_CONFIG).exists() else {}
    return config.get("validation", {}).get("use_best", False)


def _next_step(path: Path) -> str:
    if path.is_file():
        if path.suffix.lower() in (".pt", ".pth", ".pyth", ".bin", ".safetensors"):
            return "a model is a folder; convert a file of weights with `egojax import`"
        return (
            f"is a file, and MODEL, which comes first, is a folder; if you have none, {_TRAIN_ONE}"
        )
    if not path.exists():
        if str(path).isidentifier() and importlib.util.find_spec(f"egojax.configs.{path}"):
            return f"is a config, and has no weights; train it with `egojax train {path} ...`"
        if re.fullmatch(r"[\w-]+/[\w.]+-[\w.-]+", str(path)) and not path.parent.exists():
            return f"no such model folder; for a model on the Hugging Face Hub, give hf://{path}"
        return f"no such model folder; check the path, or {_TRAIN_ONE}"
    if (path / "metrics.jsonl").exists():
        return "this run has no checkpoint yet; train it further"
    if (path / "variables").exists():
        return f"damaged, as it has no {storage.SPEC_FILE}; copy it again"
    return (
        "not a model; give a run's folder, an import, an export, or a folder with "
        f"{hub.CONFIG_FILE} and {hub.WEIGHTS_FILE}"
    )


def read_spec(folder: Path) -> ModelSpec:
    """Returns the spec of a folder that `find_model` has returned."""
    return (hub if hub.has_hub_layout(folder) else storage).read_spec(folder)


def read_model(folder: Path) -> tuple[ModelSpec, Variables]:
    """Returns the spec and the weights of a folder that `find_model` has returned."""
    if not hub.has_hub_layout(folder):
        return storage.read_model(folder)
    file = folder / hub.WEIGHTS_FILE
    imported = import_state_dicts([(str(file), read_weight_file(file).state)], read_spec(folder))
    return imported.spec, imported.variables
