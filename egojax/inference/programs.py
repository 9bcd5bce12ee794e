"""A model as a program that runs without egojax: StableHLO, or a TensorFlow SavedModel."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from egojax.inference.model import Model
from egojax.system.files import write_json
from egojax.tasks.task import Batch, Task, Variables

if TYPE_CHECKING:
    from jaxtyping import Array

FORMAT = 1
PLATFORMS = ("cpu", "cuda", "tpu")


def serve_clips(task: Task, variables: Variables, inputs: Batch) -> dict[str, Array]:
    """The outputs of calling the model, and its `heatmaps`, in float32."""
    variables = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), variables)

    def one_clip(clip: Batch) -> dict[str, Array]:
        outputs: Any = task.predict(variables, task.batch_of(jax.tree.map(lambda x: x[None], clip)))
        if task.predicts_gaze:
            outputs["heatmaps"] = task.heatmaps(outputs)
        return {name: output[0].astype(jnp.float32) for name, output in outputs.items()}

    # Mapped, so that no model has to cope with a symbolic size.
    return jax.vmap(one_clip)(inputs)


def example_clip(task: Task) -> Batch:
    rng = np.random.default_rng(0)
    return {
        name: (rng.random((1, *shape)) * (256 if name == "rgb" else 1)).astype(dtype)
        for name, (shape, dtype) in task.input_layout().items()
    }


def write_stablehlo(model: Model, folder: Path) -> None:
    serve = functools.partial(serve_clips, model.task)
    example, (batch,) = example_clip(model.task), jax.export.symbolic_shape("batch")
    inputs = {k: jax.ShapeDtypeStruct((batch, *v.shape[1:]), v.dtype) for k, v in example.items()}
    weights = jax.device_get(model.variables)
    exported = jax.export.export(
        jax.jit(lambda **inputs: serve(weights, inputs)), platforms=PLATFORMS
    )(**inputs)
    folder.mkdir()
    (folder / "model.jax").write_bytes(exported.serialize())
    outputs = jax.jit(serve)(model.variables, example)
    write_test_case(folder, example, outputs)
    write_signature(model, folder, example, outputs, platforms=PLATFORMS)


def write_test_case(folder: Path, inputs: Batch, outputs: Batch) -> None:
    np.savez(folder / "test_input.npz", **inputs)
    np.savez(folder / "test_output.npz", **outputs)


def write_signature(
    model: Model, folder: Path, inputs: Batch, outputs: Batch, batched: bool = True, **more: Any
) -> None:
    """Writes the arrays' shapes, and all that a caller must know to prepare frames."""

    def described(array: Any) -> dict[str, Any]:
        shape = ["batch", *array.shape[1:]] if batched else list(array.shape)
        return {"dtype": str(array.dtype), "shape": shape}

    how = model.config.preprocessing
    names = (
        "size",
        "framing",
        "resized_side",
        "side_multiple",
        "resize_filter",
        "interval",
        "horizon",
    )
    signature = {
        **{"format": FORMAT, "jax": jax.__version__, "dtype": model.dtype, **more},
        **{name: getattr(how, name) for name in names},
        "antialias": how.resize_filter != "bilinear",
        "inputs": {name: described(array) for name, array in inputs.items()},
        "outputs": {name: described(array) for name, array in outputs.items()},
    }
    write_json(folder / "signature.json", signature)


def write_saved_model(model: Model, folder: Path) -> None:
    import orbax.export
    import tensorflow as tf

    layout = model.task.input_layout()
    module = orbax.export.JaxModule(
        jax.device_get(model.variables),
        functools.partial(serve_clips, model.task),
        input_polymorphic_shape=dict.fromkeys(layout, "batch, ..."),
        jax2tf_kwargs={"native_serialization_platforms": PLATFORMS},
    )
    inputs = {k: tf.TensorSpec((None, *shape), dtype, k) for k, (shape, dtype) in layout.items()}
    signature = orbax.export.ServingConfig("serving_default", input_signature=[inputs])
    orbax.export.ExportManager(module, [signature]).save(str(folder))
    example = example_clip(model.task)
    outputs = jax.eval_shape(functools.partial(serve_clips, model.task), model.variables, example)
    write_signature(model, folder, example, outputs, platforms=PLATFORMS)
