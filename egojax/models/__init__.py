"""Flax Linen modules. They are pure, channels-last, and take plain typed fields."""

from egojax.models.contract import Encoded, Module, Outputs
from egojax.models.encoders.base import Encoder
from egojax.models.encoders.dinov2 import Dinov2
from egojax.models.encoders.vjepa2 import VJepa2
from egojax.models.heads.gaze_readout import CentrePrior

__all__ = ["CentrePrior", "Dinov2", "Encoded", "Encoder", "Module", "Outputs", "VJepa2"]
