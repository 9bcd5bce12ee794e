"""Maps that show why a model answers as it does, for clips and for every frame of a video."""

from __future__ import annotations

import difflib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from egojax.analysis.glc_attention import correlation
from egojax.data.gaze import GazeTrack
from egojax.errors import UserError
from egojax.inference.model import Model
from egojax.inference.prediction import Gaze, GazeStream
from egojax.inference.windows import Window
from egojax.models.contract import Outputs
from egojax.models.layers import LastLayer
from egojax.ops import cell_weights
from egojax.tasks.heatmaps import CELLS
from egojax.tasks.task import Batch, Task, Variables

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.data.frames import Image

    Maps = Float[Array, "batch steps rows columns"]

GRAD_CAM, ATTENTION, CORRELATION = "grad_cam", "attention", "correlation"


def grad_cam_plus_plus(
    activations: Float[Array, "batch steps rows columns channels"],
    gradient: Float[Array, "batch steps rows columns channels"],
) -> Maps:
    """Chattopadhay et al. (WACV 2018), for the exponential of the logit with this `gradient`."""
    cells = (1, 2, 3)
    # It assumes ReLU's outputs, so a transformer's signed channel counts as two such.
    activations, rising = (
        jnp.maximum(jnp.concatenate([x, -x], -1), 0) for x in (activations, gradient)
    )
    # Their alpha, with the squared gradient cancelled so that it cannot underflow.
    divisor = 2 + activations.sum(cells, keepdims=True) * rising
    weights = (rising / divisor).sum(cells, keepdims=True)
    return (weights * activations).sum(-1)


def explain_batch(
    task: Task, variables: Variables, batch: Batch, action: int | None = None
) -> tuple[Outputs, dict[str, Array]]:
    """The model's outputs, and its maps of each kind, as (batch, maps, steps, rows, columns)."""

    def run(offset: Any) -> tuple[Array, Any]:
        layers = []

        def probe(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
            if not isinstance(context.module, LastLayer):
                return call(*args, **kwargs)
            layers.append(args[0].astype(jnp.float32))
            return (layers[-1] + offset).astype(args[0].dtype)

        with nn.intercept_methods(probe):
            outputs, state = task.infer(variables, **task.inputs(batch), mutable=["intermediates"])
        logits = outputs.get("class_logits", jnp.zeros((1, 1)))
        score = logits.max(-1) if action is None else logits[:, action]
        return score.sum(), (outputs, layers, flatten_dict(state.get("intermediates", {}), sep="/"))

    maps = {}
    if layers := jax.eval_shape(run, 0.0)[1][1]:
        gradient, (outputs, layers, sown) = jax.grad(run, has_aux=True)(jnp.zeros(layers[0].shape))
        maps[GRAD_CAM] = grad_cam_plus_plus(layers[0], gradient)[:, None]
    else:
        outputs, _, sown = run(0.0)[1]
    if weights := [each[0] for path, each in sown.items() if path.endswith("/soft_attention")]:
        maps[ATTENTION] = weights[0].reshape(outputs["features"].shape[:-1])[:, None]
    if (correlated := correlation(task, sown, outputs)) is not None:
        maps[CORRELATION] = correlated
    return outputs, maps


def nothing_to_explain(model: Model) -> UserError:
    return UserError(f"{model.name}: has no classifier and no correlation block to explain")


def class_number(model: Model, action: str | None) -> int | None:
    if action is None or not model.config.classes:
        return None
    names = [name.casefold() for name in model.config.classes]
    if action.casefold() not in names:
        close = (
            difflib.get_close_matches(action, model.config.classes, 3, 0.3)
            or model.config.classes[:3]
        )
        raise UserError(
            f"{model.name}: has no action {action!r}; it has {', '.join(close)} and others"
        )
    return names.index(action.casefold())


def explain_clips(
    model: Model, rgb: Any, flow: Any = None, *, gaze: Any = None, action: str | None = None
) -> dict[str, np.ndarray]:
    """`grad_cam`, `attention` and `correlation`, as far as the model has them, on its own grid.

    Each is (batch, maps, steps, rows, columns); `correlation` has a map for each head.
    The arguments are those of calling the model. `action` is by default each clip's likeliest.
    """
    batch, number = model.checked_batch(rgb, flow, gaze), class_number(model, action)
    run = jax.jit(lambda variables, clip: explain_batch(model.task, variables, clip, number)[1])
    each = [
        run(model.variables, {k: v[i : i + 1] for k, v in batch.items()}) for i in range(len(rgb))
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *each)


class Explanation(NamedTuple):
    """One frame's. Maps lie as heatmaps do, and are scaled to 0..1 within their window.

    `gaze.action` is the action that is explained.
    """

    gaze: Gaze
    maps: dict[str, Float[np.ndarray, "maps 64 64"]]


class ExplanationStream(GazeStream):
    """`explain` says what it takes. `counts` has the number of maps of each kind."""

    def __init__(
        self,
        model: Model,
        video: str | os.PathLike[str] | Iterable[Image],
        action: str | None = None,
        recorded: GazeTrack | None = None,
        **options: Any,
    ) -> None:
        model.require_trained()
        if model.task.is_live:
            raise nothing_to_explain(model)
        self._task, self._recorded = model.task, recorded
        if model.task.needs_recorded_gaze and not recorded:
            raise UserError(f"{model.name}: takes recorded gaze as an input; give it with --gaze")
        number = self._number = class_number(model, action)

        def summarise(variables: Variables, batch: Batch) -> dict[str, Array]:
            outputs, maps = explain_batch(model.task, variables, batch, number)
            frames = model.config.preprocessing.frames
            return model.summary(outputs) | {
                kind: _for_frames(m, frames) for kind, m in maps.items()
            }

        shapes = jax.eval_shape(summarise, model.variables, model.task.abstract_batch())
        self.counts = {
            k: shapes[k].shape[2] for k in (GRAD_CAM, ATTENTION, CORRELATION) if k in shapes
        }
        run = functools.partial(model.task.jit(summarise), model.variables)
        super().__init__(model.config, video, run, **options)
        self.on_start = functools.partial(model.warn_if_unfit_for, video)

    def _inputs(self) -> Iterator[tuple[Window, Batch]]:
        for window, inputs in super()._inputs():
            if self._recorded and self._task.needs_recorded_gaze:
                track = self._recorded.at(np.array(window.frames[: len(inputs["rgb"])]))
                inputs["gaze"] = np.nan_to_num(self.view.from_frame(track.position)).astype(
                    np.float32
                )
                inputs["fixating"] = track.scored
            yield window, inputs

    def _maps(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        heatmaps = outputs.get("heatmaps", np.zeros((self._preprocessing.frames, CELLS, CELLS)))
        return np.concatenate([heatmaps[:, None], *(outputs[kind] for kind in self.counts)], 1)

    def __iter__(self) -> Iterator[Explanation]:  # type: ignore[override]
        for frame, time, maps, action in self._each_frame():
            heatmap, *parts = np.split(maps, np.cumsum([1, *self.counts.values()])[:-1])
            if action and (number := self._number) is not None:
                name, probability = self._classes[number], float(action.probabilities[number])
                action = action._replace(name=name, probability=probability)
            gaze = self._gaze(frame, time, heatmap[0] if self._task.predicts_gaze else None, action)
            yield Explanation(gaze, dict(zip(self.counts, parts, strict=True)))


def _for_frames(maps: Array, frames: int) -> Float[Array, "batch time maps 64 64"]:
    """A transformer's maps vary little about a large mean, so their range is stretched."""
    within = (2, 3, 4)
    maps = maps - maps.min(within, keepdims=True)
    maps = maps / jnp.maximum(maps.max(within, keepdims=True), 1e-30)
    weights = cell_weights(maps.shape[-1], CELLS)
    weights /= weights.sum(1, keepdims=True)
    return jnp.repeat(weights @ maps @ weights.T, frames // maps.shape[2], 2).swapaxes(1, 2)


def explain(
    model: Model,
    video: str | os.PathLike[str] | Iterable[Image],
    *,
    action: str | None = None,
    recorded: GazeTrack | None = None,
    **options: Any,
) -> ExplanationStream:
    """Yields an `Explanation` for each frame, in constant memory.

    Args:
        action: The class for Grad-CAM++. By default, each window's likeliest.
        recorded: From `read_gaze`, for a model that takes recorded gaze.
        options: `fps`, `stride` and `framing`, as for `Model.predict`.
    """
    return ExplanationStream(model, video, action, recorded, **options)
