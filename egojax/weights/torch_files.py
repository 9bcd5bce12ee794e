"""Reading a PyTorch state dict without running code from the file, and writing one."""

from __future__ import annotations

import collections
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from egojax.errors import UserError, first_line
from egojax.models.weight_tables import StateDict
from egojax.system.buckets import is_remote
from egojax.tasks.build import build, weight_table
from egojax.tasks.spec import ModelSpec, TrainingData
from egojax.tasks.task import Variables


class WeightFile(NamedTuple):
    """
    Attributes:
        config: The text of the config that GLC's code saves with a checkpoint.
        history: What `egojax export --torch` saves with it.
    """

    state: StateDict
    config: str = ""
    history: tuple[TrainingData, ...] | None = None


def read_weight_file(path: Path) -> WeightFile:
    """Reads a `.safetensors` file, or what `torch.save` wrote, bare or under `model_state`."""
    if is_remote(path):
        raise UserError(f"{path}: is no saved model; download a PyTorch file before you give it")
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if not path.stat().st_size:
        raise UserError(f"{path}: the file is empty; download it again")
    try:
        if path.suffix.lower() == ".safetensors":
            file = WeightFile(safetensors.numpy.load_file(path))
        else:
            file = _read_pickle(path)
    except UserError:
        raise
    except Exception as error:  # An unpickler can raise anything on damaged bytes.
        raise UserError(
            f"{path.resolve()}: not a whole file of plain weights "
            f"({first_line(error).split('. ')[0]}); delete it, and download it again"
        ) from None
    return file._replace(state={k.removeprefix("module."): v for k, v in file.state.items()})


def _read_pickle(path: Path) -> WeightFile:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path}: reading it needs PyTorch; run `pip install torch` (the `torch` extra)"
        ) from None
    # Training loops save their best score as a NumPy scalar. These only build numbers.
    scalar = np.float64(0).__reduce__()[0]
    numbers: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    numbers += [type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efd"]
    with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(numbers):
        whole: Any = torch.load(path, map_location="cpu", weights_only=True)
    state = whole.get("model_state", whole) if isinstance(whole, Mapping) else whole
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise UserError(f"{path}: holds no state dict, either bare or under 'model_state'")
    history = getattr(whole, "egojax_history", None)
    return WeightFile(
        {name: tensor.detach().float().numpy() for name, tensor in state.items()},
        str(whole.get("cfg", "")),
        history and tuple(map(TrainingData.from_json, json.loads(history))),
    )


def export_state_dict(spec: ModelSpec, variables: Variables) -> StateDict:
    """Returns the weights under the names, and in the shapes, of their authors' files."""
    table, encoder = weight_table(spec), build(spec).module.parts.encoder
    flat, parts = flatten_dict(variables, sep="/"), collections.defaultdict(list)
    sources = [(source, path) for path in flat if (source := table.source_of(path))]
    for source, path in sorted(sources, key=lambda pair: pair[0].part):
        for key, array in source.write(np.asarray(flat[path], np.float32), encoder).items():
            parts[key].append(array)
    counters = [key.replace("running_mean", "num_batches_tracked") for key in parts]
    state = {key: np.zeros((), np.int64) for key in counters}
    return state | {key: np.concatenate(arrays) for key, arrays in parts.items()}


def write_torch_files(spec: ModelSpec, variables: Variables, folder: Path) -> None:
    """Writes the files that the authors' code loads, each with the model's history."""
    import torch

    state = {key: torch.tensor(array) for key, array in export_state_dict(spec, variables).items()}
    folder.mkdir()
    for name, contents in weight_table(spec).files(state).items():  # type: ignore[misc]
        # An attribute, as PyTorch keeps its own metadata, since a key would fail a strict load.
        whole: Any = collections.OrderedDict(contents)
        whole.egojax_history = json.dumps(spec.to_json()["trained_on"])
        with (folder / name).open("wb") as file:  # So that a full disk is an OSError.
            torch.save(whole, file)
