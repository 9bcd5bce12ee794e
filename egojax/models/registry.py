"""Encoders and heads by name, and the model that a config composes of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from egojax.models.composition import Composed, Parts
from egojax.models.contract import instantiate, parameters_of
from egojax.models.encoders.base import Encoder
from egojax.models.encoders.dinov2 import Dinov2
from egojax.models.encoders.i3d import I3d
from egojax.models.encoders.mvit import MViT
from egojax.models.encoders.vjepa2 import VJepa2
from egojax.models.heads.attention import AttentionHead
from egojax.models.heads.attentive_pooler import AttentivePooler
from egojax.models.heads.class_token import ClassTokenHead
from egojax.models.heads.gaze_matcher import GazeMatcher
from egojax.models.heads.gaze_network import GazeNetwork
from egojax.models.heads.gaze_readout import GazeReadout
from egojax.models.heads.glc_decoder import GlcDecoder
from egojax.system.plugins import note_users_code

Settings = Mapping[str, Any]


class NotRegistered(ValueError):
    """A config or a saved model names code that has not been imported."""


class Registry(dict[str, Any]):
    """Things of one kind, by name. Users may add to the bundled ones, and not replace them."""

    def __init__(self, kind: str, **bundled: Any) -> None:
        super().__init__(bundled)
        self._kind, self._bundled = kind, set(bundled)

    def add(self, name: str, entry: Any) -> None:
        if name in self._bundled:
            raise ValueError(f"{name!r} is one of egojax's own {self._kind}s; choose another name")
        self[name] = entry
        for code in entry if isinstance(entry, tuple) else (entry,):
            if callable(code):
                note_users_code(code)

    def __missing__(self, name: str) -> Any:
        raise NotRegistered(
            f"its {self._kind}, {name!r}, is not registered; use one of {', '.join(self)}, or "
            "import the code that defines it, or name that with --plugin"
        )


ENCODERS = Registry("encoder", dinov2=Dinov2, i3d=I3d, mvit=MViT, vjepa2=VJepa2)
HEADS = Registry(
    "head",
    attention=AttentionHead,
    attentive_pooler=AttentivePooler,
    class_token=ClassTokenHead,
    gaze_matcher=GazeMatcher,
    gaze_network=GazeNetwork,
    gaze_readout=GazeReadout,
    glc_decoder=GlcDecoder,
)


def register_encoder(name: str, encoder: type[Encoder]) -> None:
    """Makes `name` usable as `config.model.encoder.name`, with the weights that it declares."""
    if not issubclass(encoder, Encoder):
        raise TypeError(f"{encoder.__name__} must extend egojax.models.Encoder")
    ENCODERS.add(name, encoder)


def register_head(name: str, head: type[nn.Module]) -> None:
    """Makes `name` usable as `config.model.gaze_head.name` or `config.model.action_head.name`."""
    HEADS.add(name, head)


def compose(
    encoder: Settings,
    gaze_head: Settings | None = None,
    action_head: Settings | None = None,
    dtype: Any = "float32",
    axis_name: str | None = None,
    remat: bool = False,
    classes: int = 1,
) -> Composed:
    """Returns a model of registered parts. Each is given as its `name` and its fields."""

    def part(role: str, known: Registry, settings: Settings | None) -> Any:
        if not settings:
            return None
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()}
        make = known[str(fields.pop("name", ""))]
        if role == "encoder" and remat and "remat" not in parameters_of(make):
            raise ValueError(f"remat is set, and {make.__name__} has no field of that name")
        shared = {"dtype": dtype, "axis_name": axis_name, "remat": remat, "classes": classes}
        return instantiate(make, fields, **shared, name=role, parent=None)

    heads = part("gaze_head", HEADS, gaze_head), part("action_head", HEADS, action_head)
    model = Composed(Parts(part("encoder", ENCODERS, encoder), *heads), dtype)
    if model.gaze == "latent" and not gaze_head:
        raise ValueError("a gaze latent needs a gaze_head; add one, or set the head's gaze to none")
    if gaze_head and not model.draws_heatmaps and model.gaze != "latent":
        raise ValueError("this gaze_head gives only a latent, so it needs the attention head")
    return model
