"""What a saved model says about itself: enough to rebuild and feed it, with no config."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

FRAMINGS = ("centre", "whole")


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
        pixel_mean: Subtracted from pixels in 0..1.
        pixel_deviation: Divides them after that.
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
    pixel_mean: float = 0.45
    pixel_deviation: float = 0.225

    def __post_init__(self) -> None:
        if self.framing not in FRAMINGS:
            raise ValueError(f"framing is {self.framing!r}; use one of {FRAMINGS}")
        for name in ("frames", "frame_stride", "fps", "size", "side_multiple", "pixel_deviation"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} is {getattr(self, name)}; it must be positive")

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
    """

    dataset: str
    split: str
    origin: str
    fingerprint: str | None = None
    generated: bool = False
    footage: tuple[str, ...] = ()
    times: tuple[tuple[str, float, float], ...] = ()
    known: bool = True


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
        threshold: On the rescaled heatmap, chosen on training clips.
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

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ModelSpec:
        # JSON has no tuples, and a module that holds a list cannot be hashed.
        settings = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields["settings"].items()
        }
        return cls(
            architecture=fields["architecture"],
            settings=settings,
            preprocessing=Preprocessing(**fields["preprocessing"]),
            classes=tuple(fields["classes"]),
            threshold=fields["threshold"],
            trained_on=tuple(
                TrainingData(**entry | {"footage": tuple(entry["footage"])})
                for entry in fields["trained_on"]
            ),
            untrained=tuple(fields["untrained"]),
        )
