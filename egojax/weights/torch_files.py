"""Reading a PyTorch state dict without running code from the file, and writing one."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from egojax.errors import UserError, first_line
from egojax.models.weight_tables import StateDict
from egojax.system.buckets import is_remote
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Variables
from egojax.weights.fitting import LAYOUTS, export_state_dict


def read_state_dict(path: Path) -> StateDict:
    """From `torch.save`, bare or under `model_state`, or from a `.safetensors` file."""
    if is_remote(path):
        raise UserError(f"{path}: is no saved model; download a PyTorch file before you give it")
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    if not path.stat().st_size:
        raise UserError(f"{path}: the file is empty; download it again")
    read = safetensors.numpy.load_file if path.suffix.lower() == ".safetensors" else _read_pickle
    try:
        state = read(path)
    except UserError:
        raise
    except Exception as error:  # An unpickler can raise anything on damaged bytes.
        raise UserError(
            f"{path}: not a whole file of plain weights ({first_line(error).split('. ')[0]}); "
            "download it again"
        ) from None
    return {name.removeprefix("module."): array for name, array in state.items()}


def _read_pickle(path: Path) -> StateDict:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path}: reading it needs PyTorch; run `pip install torch` (the `torch` extra)"
        ) from None
    with warnings.catch_warnings(action="ignore"):
        state: Any = torch.load(path, map_location="cpu", weights_only=True)
    state = state.get("model_state", state) if isinstance(state, Mapping) else state
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise UserError(f"{path}: holds no state dict, either bare or under 'model_state'")
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}


def write_torch_files(spec: ModelSpec, variables: Variables, folder: Path) -> None:
    import torch

    state = {key: torch.tensor(array) for key, array in export_state_dict(spec, variables).items()}
    folder.mkdir()
    for name, contents in LAYOUTS[spec.architecture].files(state).items():
        with (folder / name).open("wb") as file:  # So that a full disk is an OSError.
            torch.save(contents, file)
