"""Gaze attention on RGB alone, which needs no optical flow. The paper has no such model.

egojax train gaze_attention_egtea_rgb --data-dir data --workdir RUN --init i3d
"""

from ml_collections import ConfigDict

from . import gaze_attention_egtea


def get_config() -> ConfigDict:
    config = gaze_attention_egtea.get_config()
    config.input.flow_side = 0
    return config
