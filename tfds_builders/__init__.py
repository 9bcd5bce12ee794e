"""TFDS builders, one for each dataset. Importing them registers them with TFDS.

They need neither TensorFlow nor Beam.
"""

from .base import ClipBuilder
from .ego4d import Ego4d
from .egtea import Egtea
from .gtea_gaze_plus import GteaGazePlus
from .recordings import Recordings
from .sources import SourceClip, Sources, SourceVideo

__all__ = [
    "ClipBuilder",
    "Ego4d",
    "Egtea",
    "GteaGazePlus",
    "Recordings",
    "SourceClip",
    "SourceVideo",
    "Sources",
]
