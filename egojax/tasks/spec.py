"""What a saved model says about itself: enough to rebuild and feed it, with no config."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

FRAMINGS = ("centre", "whole")
RESIZE_FILTERS = ("bilinear", "triangle", "bicubic")
# What format 1, which lacked these fields, meant.
_SINCE_FORMAT_2 = {
    **{"resize_filter": "bilinear", "horizon": 0.0},
    **{"times": (), "known": True, "signatures": ()},
}
MOST_HORIZON = 60.0


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How video becomes the model's input.

    Attributes:
        frames: Frames in a window.
        frame_stride: Distance between them, in frames of a video at `fps`.
        fps: The training videos' rate, which turns that distance into seconds.
        size: Side of the square input, in pixels.
        framing: `centre` crops the centre square; `whole` squeezes the whole frame.
        short_side: What frames are resized to before the crop, if not to `size`.
        side_multiple: The resized long side is rounded down to a multiple of this.
        flow_side: The short side at which optical flow is computed; 0 for a model without flow.
        flow_bound: Flow is clipped at this many of those pixels.
        pixel_mean: Subtracted from pixels in 0..1: one number, or one for each channel.
        pixel_deviation: Divides them after that.
        resize_filter: `bilinear` has no antialiasing. `triangle` is bilinear with it, and
            `bicubic` has it too.
        horizon: Each frame's heatmap is for the gaze this many seconds later, in the coordinates
            of that later frame.
    """

    frames: int = 8
    frame_stride: int = 9
    fps: float = 24.0
    size: int = 256
    framing: str = "centre"
    short_side: int = 0
    side_multiple: int = 1
    flow_side: int = 0
    flow_bound: float = 20.0
    pixel_mean: float | tuple[float, ...] = 0.45
    pixel_deviation: float | tuple[float, ...] = 0.225
    resize_filter: str = "bilinear"
    horizon: float = 0.0

    def __post_init__(self) -> None:
        if self.framing not in FRAMINGS:
            raise ValueError(f"framing is {self.framing!r}; use one of {FRAMINGS}")
        if self.resize_filter not in RESIZE_FILTERS:
            raise ValueError(
                f"resize_filter is {self.resize_filter!r}; use one of {RESIZE_FILTERS}"
            )
        if {np.size(self.pixel_mean), np.size(self.pixel_deviation)} - {1, 3}:
            raise ValueError("pixel_mean and pixel_deviation must each be one number or three")
        for name in ("frames", "frame_stride", "fps", "size", "side_multiple", "pixel_deviation"):
            if not np.min(getattr(self, name)) > 0:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be positive")
        if not 0 <= self.horizon <= MOST_HORIZON:
            raise ValueError(f"horizon is {self.horizon}; give 0 to {MOST_HORIZON:g} seconds")
        if self.resized_side < self.size or self.resized_side % self.side_multiple:
            raise ValueError("short_side must be at least size, and a multiple of side_multiple")
        if self.flow_side and (
            self.frame_stride != 1 or self.flow_side < 16 or self.flow_bound <= 0
        ):
            raise ValueError("flow needs frame_stride=1, flow_side of 16 or more, and a flow_bound")

    @property
    def resized_side(self) -> int:
        return self.short_side or self.size

    @property
    def interval(self) -> float:
        """Seconds between a window's frames."""
        return self.frame_stride / self.fps

    def frames_ahead(self, fps: float) -> int:
        """Returns the horizon in frames of a video at `fps`."""
        return round(self.horizon * fps)

    @property
    def clip_shape(self) -> tuple[int, int, int, int]:
        return self.frames, self.size, self.size, 3


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """A split that shaped the weights.

    Attributes:
        origin: Names the footage, however it was stored or its lists were edited.
        fingerprint: Of the prepared dataset. Imported weights have none.
        footage: Patterns for its recordings, by which another dataset can tell that it has them.
        times: Where only parts of a video were used: its name in `footage`, and a part's start and
            end in seconds. A part includes the gap that separates it from held-out footage.
        known: False if a file of weights did not say what they were trained on.
        signatures: For each of a user's videos, its name in `footage` and what it shows, by which
            a copy is known however it was encoded.
    """

    dataset: str
    split: str
    origin: str
    fingerprint: str | None = None
    generated: bool = False
    footage: tuple[str, ...] = ()
    times: tuple[tuple[str, float, float], ...] = ()
    known: bool = True
    signatures: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> TrainingData:
        return cls(**_with_tuples(fields))


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no tuples, and a module that holds a list cannot be hashed."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in fields.items()}


def numbered_classes(count: int) -> tuple[str, ...]:
    """Stand-ins for names that a file of weights does not hold."""
    return tuple(f"action {number}" for number in range(1, count + 1))


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """The frozen description that is saved with every set of weights.

    Attributes:
        architecture: A name that `build` knows.
        settings: That architecture's fields.
        classes: Action names, for models that predict them.
        threshold: On the rescaled heatmap, chosen on training or validation clips.
        trained_on: Oldest first; a fine-tuned model keeps its parent's entries.
        untrained: Weights that are still random, in a model that is only a starting point.
    """

    architecture: str
    settings: Mapping[str, Any]
    preprocessing: Preprocessing
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    trained_on: tuple[TrainingData, ...] = ()
    untrained: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def identity(self) -> dict[str, Any]:
        """Returns the fields for a fingerprint, which stays the same for a model of format 1."""
        return dataclasses.asdict(
            self, dict_factory=lambda xs: dict(x for x in xs if x not in _SINCE_FORMAT_2.items())
        )

    @property
    def only_generated(self) -> bool:
        """Whether it has been trained, and on nothing but the video of `egojax synth`."""
        return bool(self.trained_on) and all(seen.generated for seen in self.trained_on)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ModelSpec:
        return cls(
            architecture=fields["architecture"],
            settings=_with_tuples(fields["settings"]),
            preprocessing=Preprocessing(**_with_tuples(fields["preprocessing"])),
            classes=tuple(fields["classes"]),
            threshold=fields["threshold"],
            trained_on=tuple(map(TrainingData.from_json, fields["trained_on"])),
            untrained=tuple(fields["untrained"]),
        )
