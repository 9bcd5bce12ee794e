"""`egojax.load`, and the model that it returns."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from egojax.data.raw.egtea import is_generated
from egojax.errors import UserError
from egojax.inference.live import LivePredictor, LiveStream
from egojax.inference.memory import FrameByFrame, State
from egojax.inference.prediction import GazeStream, Prediction
from egojax.models.contract import Outputs
from egojax.system.files import digest
from egojax.tasks.build import DTYPES, build
from egojax.tasks.spec import ModelSpec
from egojax.tasks.task import Batch, Variables
from egojax.weights.finding import find_model, read_model
from egojax.weights.storage import checksum

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key, UInt8

    from egojax.data.frames import Image

ONLY_GENERATED = (
    "this model was trained only on generated video, so its answers on any other mean nothing"
)
_log = logging.getLogger(__name__)


def load(path: str | os.PathLike[str], dtype: str = "float32") -> Model:
    """Loads a model.

    Args:
        path: A run's folder, a checkpoint, an import, an export, or `hf://ORG/NAME[@REVISION]`.
        dtype: Of the activations: `float32`, or `bfloat16`, which is faster on accelerators.
    """
    if dtype not in DTYPES:
        raise UserError(f"dtype is {dtype!r}; use one of {DTYPES}")
    return Model(*read_model(find_model(path)), dtype=dtype, name=str(path))


class Model:
    """A module with its weights, and with all that is needed to feed it video.

    Attributes:
        config: The frozen `ModelSpec` that was saved with the weights.
        variables: Flax's `params` and other collections. Assigning others changes the model.
    """

    def __init__(
        self, config: ModelSpec, variables: Variables, dtype: str = "float32", name: str = "model"
    ) -> None:
        self.config, self.variables = config, variables
        self.dtype, self.name, self.warned = dtype, name, False
        self.task = build(config, dtype)
        self._predict = jax.jit(self.task.predict)

    @property
    def variables(self) -> Variables:
        return self._variables

    @variables.setter
    def variables(self, variables: Variables) -> None:
        self._variables = jax.device_put(variables)

    @property
    def module(self) -> nn.Module:
        return self.task.module

    def __call__(
        self,
        rgb: UInt8[Array | np.ndarray, "batch time height width 3"],
        flow: Float[Array | np.ndarray, "batch time height width 2"] | None = None,
        *,
        gaze: Float[Array | np.ndarray, "batch time 2"] | None = None,
        key: Key[Array, ""] | None = None,
    ) -> Outputs:
        """Returns those of `gaze_logits`, `class_logits` and `features` that the model has.

        Args:
            rgb: Clips that are already cropped.
            flow: (dx, dy) in their pixels. A model that takes none ignores it.
            gaze: Fixations in fractions of the crop, NaN for other frames, for a model that takes
                recorded gaze.
            key: Samples a gaze latent, instead of taking its most likely cells.
        """
        batch = self.checked_batch(rgb, flow, gaze)
        return self._predict(self.variables, batch if key is None else batch | {"key": key})

    def checked_batch(self, rgb: Any, flow: Any = None, gaze: Any = None) -> Batch:
        """The arguments of a call, as the task takes them."""
        given, clips = {"rgb": rgb, "flow": flow, "gaze": gaze}, max((*np.shape(rgb)[:1], 1))
        layout = self.task.input_layout()
        for name, (shape, wanted) in layout.items():
            array, kind = given[name], wanted.removesuffix("32")
            dtype = getattr(array, "dtype", type(array).__name__)
            if kind not in str(dtype) or np.shape(array) != (clips, *shape):
                raise UserError(
                    f"{name} is {dtype} {np.shape(array)}; this model takes a {kind} array of "
                    f"(batch, {', '.join(map(str, shape))}). For a video, use predict()"
                )
        return self.task.batch_of({name: given[name] for name in layout})

    def stream(self, video: str | os.PathLike[str] | Iterable[Image], **options: Any) -> GazeStream:
        """As `predict`, but yields one frame's gaze at a time, in constant memory.

        A model that `live` takes answers each frame before the next is read. Any other must fill
        its windows first, so on a CPU its answers come two to three windows late: 6 to 9 s for GLC.
        """
        self.require_trained()
        if not (self.task.predicts_gaze or self.task.predicts_actions):
            raise UserError(f"{self.name}: predicts neither gaze nor actions; {self.next_step}")
        if self.task.needs_recorded_gaze:
            raise UserError(
                f"{self.name}: takes recorded gaze as an input, so it can only be scored by `eval`"
            )
        run = functools.partial(self._summarise, self.variables)
        stream = (
            LiveStream(self, video, **options)
            if self.task.is_live
            else GazeStream(self.config, video, run, **options)
        )
        stream.on_start = functools.partial(self.warn_if_unfit_for, video)
        return stream

    def live(self, *, bgr: bool = False) -> LivePredictor:
        """Returns a compiled predictor, whose `push(frame, time)` gives that frame's gaze at once.

        Args:
            bgr: Whether frames come in OpenCV's order of channels, and not as RGB.

        Raises:
            UserError: The model needs later frames.
        """
        self.require_live()
        self.warn_if_unfit_for(None)
        return LivePredictor(self, bgr)

    def require_live(self) -> None:
        self.require_trained()
        if not (self.task.predicts_gaze or self.task.predicts_actions):
            raise UserError(f"{self.name}: predicts no gaze; {self.next_step}")
        if not self.task.is_live:
            raise UserError(
                f"{self.name}: needs later frames for its answers, so it cannot run live; use "
                "predict, or train live_gaze_finetune"
            )

    @functools.cached_property
    def advance(self) -> Callable[[Variables, State, Batch, Any], tuple[dict[str, Array], State]]:
        """`FrameByFrame`, compiled, with a `summary` for outputs. It consumes its state."""

        def advance(*arguments: Any) -> tuple[dict[str, Array], State]:
            outputs, state = FrameByFrame(self.task)(*arguments)
            return self.summary(outputs), state

        return jax.jit(advance, donate_argnums=1)

    def empty_state(self) -> State:
        """Returns what `advance` takes with a video's first frame."""
        return {name: jnp.zeros(x.shape, x.dtype) for name, x in self._state_shapes.items()}

    @property
    def reach(self) -> float:
        """A live model's answer depends on no frame that is more than these seconds old."""
        layers = max(len(self._state_shapes) - 1, 0)
        return layers * ((self.task.remembered_steps or 0) + 0.6) * self.task.preprocessing.interval

    @functools.cached_property
    def _state_shapes(self) -> State:
        return jax.eval_shape(FrameByFrame(self.task).empty, self.variables)

    def warn_if_unfit_for(self, video: object) -> None:
        """Logs a warning, once, if it has seen only generated video and this is another kind."""
        generated = isinstance(video, str | os.PathLike) and is_generated(Path(video))
        if self.config.only_generated and not (generated or self.warned):
            with tqdm.external_write_mode():
                _log.warning("%s: %s", self.name, ONLY_GENERATED)
            self.warned = True

    @property
    def next_step(self) -> str:
        """What to do with a model that has no head."""
        config = "live_gaze" if self.config.preprocessing.frames == 1 else "vjepa_action"
        return (
            "call it on clips for its features, or train a head on it with "
            f"`egojax train {config}_finetune --init {self.name} ...`"
        )

    def summary(self, outputs: Outputs) -> dict[str, Array]:
        """What a stream needs of the outputs."""
        summary = {}
        if "features" in outputs:
            summary["features"] = outputs["features"].mean((2, 3), dtype=np.float32)
        if self.task.predicts_gaze:
            summary["heatmaps"] = self.task.heatmaps(outputs)
        if self.task.predicts_actions:
            summary["probabilities"] = jax.nn.softmax(outputs["class_logits"])
        return summary

    @functools.cached_property
    def _summarise(self) -> Callable[[Variables, Batch], dict[str, Array]]:
        def summarise(variables: Variables, batch: Batch) -> dict[str, Array]:
            return self.summary(self.task.predict(variables, batch))

        return self.task.jit(summarise)

    def predict(
        self,
        video: str | os.PathLike[str] | Iterable[Image],
        *,
        fps: float | None = None,
        stride: float | None = None,
        framing: str | None = None,
        heatmaps: bool = False,
        features: bool = False,
    ) -> Prediction:
        """Gaze for every frame of a video, and the action of every window.

        Args:
            video: A path, or uint8 RGB frames of shape (height, width, 3).
            fps: The rate of such frames, or of a folder of images. A file has its own times.
            stride: Seconds between the starts of windows. By default they tile the video.
            framing: `centre` or `whole`, instead of what the model was trained with.
            heatmaps: Also keep each frame's map.
            features: Also keep the encoder's features.
        """
        stream = self.stream(video, fps=fps, stride=stride, framing=framing)
        return stream.collect(heatmaps=heatmaps, features=features)

    def require_trained(self) -> None:
        if self.config.untrained:
            raise UserError(
                f"{self.name}: only a starting point, with {len(self.config.untrained)} weights "
                "still random; pass it to `egojax train --init`"
            )

    @property
    def fingerprint(self) -> str:
        """Changes with the weights, the spec or the dtype."""
        return digest([self.config.identity(), self.dtype, checksum(self.variables)])
