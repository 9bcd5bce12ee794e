"""`egojax.export`."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import jax
import jax.numpy as jnp

from egojax.errors import UserError
from egojax.inference.model import Model, load
from egojax.inference.onnx_program import write_onnx
from egojax.inference.programs import write_saved_model, write_stablehlo
from egojax.system.buckets import PathLike, as_path
from egojax.tasks.build import weight_table
from egojax.weights.storage import saving_model
from egojax.weights.torch_files import write_torch_files

_EXTRAS = {
    "saved-model": ("tensorflow", "orbax.export"),
    "torch": ("torch",),
    "onnx": ("jax2onnx",),
}


def export(
    model: Model | PathLike,
    out: PathLike,
    *,
    bfloat16: bool = False,
    stablehlo: bool = False,
    saved_model: bool = False,
    torch: bool = False,
    onnx: bool = False,
) -> Path:
    """Writes a model as one folder that `load` and plain Orbax read, with no optimizer state.

    Args:
        bfloat16: Round the parameters to it, and compute the first two programs in it.
        stablehlo: Add `stablehlo/`: a `jax.export` program for CPU, CUDA and TPU.
        saved_model: Add `saved_model/`, for TensorFlow.
        torch: Add `torch/`: files in the authors' layout.
        onnx: Add `onnx/`: a float32 graph. A live model's takes one frame and a state.
    """
    for extra, wanted in (("saved-model", saved_model), ("torch", torch), ("onnx", onnx)):
        if wanted and not all(map(importlib.util.find_spec, _EXTRAS[extra])):
            raise UserError(f"--{extra} needs egojax's `{extra}` extra; install it")
    model, out = model if isinstance(model, Model) else load(model), as_path(out)
    if stablehlo or saved_model or torch or onnx:
        model.require_trained()
    if torch and not weight_table(model.config).files:
        raise UserError(
            f"{model.name}: --torch writes the files of the papers' authors, and they have none "
            f"for {model.config.architecture!r}; use --stablehlo or --saved-model"
        )
    variables = dict(model.variables)
    if bfloat16:
        variables["params"] = jax.tree.map(lambda x: x.astype(jnp.bfloat16), variables["params"])
    stored = Model(model.config, variables, "bfloat16" if bfloat16 else "float32")
    with saving_model(out, model.config, variables=variables) as draft:
        if stablehlo:
            write_stablehlo(stored, draft / "stablehlo")
        if saved_model:
            write_saved_model(stored, draft / "saved_model")
        if onnx:
            rounded = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), variables)
            write_onnx(Model(model.config, rounded, name=model.name), draft / "onnx")
        if torch:
            write_torch_files(model.config, variables, draft / "torch")
    return out
