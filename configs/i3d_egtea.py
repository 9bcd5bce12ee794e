"""Comparison: plain two-stream I3D, with no gaze.

egojax train i3d_egtea --data-dir data --workdir RUN --init i3d
"""

from ml_collections import ConfigDict

from . import gaze_attention_egtea


def get_config() -> ConfigDict:
    config = gaze_attention_egtea.get_config()
    config.model.gaze = "none"
    return config
