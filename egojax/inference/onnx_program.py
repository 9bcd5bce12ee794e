"""A model as an ONNX graph, which is checked in ONNX Runtime before it is kept."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend.core
import numpy as np

from egojax.errors import UserError, first_line
from egojax.inference.memory import FrameByFrame
from egojax.inference.model import Model
from egojax.inference.points import strongest_point
from egojax.inference.programs import example_clip, serve_clips, write_signature, write_test_case
from egojax.ops import plain_operators
from egojax.tasks.task import Batch, Task, Variables

TOLERANCE = 1e-4
_STATE, _NEXT = "state_", "next_"
Program = Callable[[Variables, Batch], Batch]


def _serve_frame(task: Task, names: list[str], variables: Variables, inputs: Batch) -> Batch:
    state = {name: inputs[_state_input(name)] for name in names}
    frame = {"rgb": inputs["rgb"][None, None]}
    outputs, state = FrameByFrame(task)(variables, state, frame, inputs["elapsed"][0])
    heatmap = task.heatmaps(outputs)[0, 0]
    point, confidence = strongest_point(heatmap)
    following = {_NEXT + _state_input(name): array for name, array in state.items()}
    return {"point": point, "confidence": confidence[None], "heatmap": heatmap, **following}


def _state_input(name: str) -> str:
    return _STATE + name.rpartition("/")[2]


def _live_case(model: Model) -> tuple[Program, Batch]:
    """Its input is that of a second frame, so that the test case uses the state."""
    state, rgb = model.empty_state(), example_clip(model.task)["rgb"][0, 0]
    serve = functools.partial(_serve_frame, model.task, list(state))
    frame = {"rgb": rgb, "elapsed": np.full(1, model.config.preprocessing.interval, np.float32)}
    empty = {_state_input(name): array for name, array in state.items()}
    first = jax.jit(serve)(model.variables, frame | {"rgb": rgb[::-1]} | empty)
    return serve, frame | {name: np.asarray(first[_NEXT + name]) for name in empty}


def write_onnx(model: Model, folder: Path) -> None:
    """A live model takes a frame and its state. Any other takes a batch of one clip."""
    serve: Program = functools.partial(serve_clips, model.task)
    serve, inputs = _live_case(model) if model.task.is_live else (serve, example_clip(model.task))
    weights = jax.device_get(model.variables)
    with plain_operators():
        traced, shapes = jax.make_jaxpr(functools.partial(serve, weights), return_shape=True)(
            inputs
        )
    try:
        graph = _converted(traced, sorted(inputs), sorted(shapes))  # As JAX orders a dict.
        expected = jax.device_get(jax.jit(serve)(model.variables, inputs))
        _check(graph, inputs, expected)
    except Exception as error:  # The converter and the runtime have many kinds.
        raise UserError(
            f"{model.name}: {model.config.architecture!r} cannot be converted to ONNX "
            f"({first_line(error)}); use --stablehlo or --saved-model"
        ) from None
    folder.mkdir()
    (folder / "model.onnx").write_bytes(graph)
    write_test_case(folder, inputs, expected)
    write_signature(model, folder, inputs, expected, batched=False)


def _converted(traced: Any, inputs: list[str], outputs: list[str]) -> bytes:
    """From a program that is traced already, as the converter patches Flax while it traces."""
    import jax2onnx

    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in traced.in_avals]
    function = jax.extend.core.jaxpr_as_fun(traced)
    graph = jax2onnx.to_onnx(function, shapes, input_names=inputs, output_names=outputs)
    return graph.SerializeToString()


def _check(graph: bytes, inputs: Batch, expected: Batch) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    results = onnxruntime.InferenceSession(graph, options).run(list(expected), inputs)
    for (name, wanted), result in zip(expected.items(), results, strict=True):
        if not np.abs(result - wanted).max() <= TOLERANCE * np.abs(wanted).max():
            raise ValueError(f"its {name} differs in ONNX Runtime")
