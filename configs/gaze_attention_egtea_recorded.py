"""Comparison: recorded gaze as the attention's input, in testing too.

    egojax train gaze_attention_egtea_recorded --data-dir data --workdir RUN --init i3d

The paper reports mean class accuracy 59.56 and top-1 67.46. That has not been measured with egojax.
"""

from ml_collections import ConfigDict

from . import gaze_attention_egtea


def get_config() -> ConfigDict:
    config = gaze_attention_egtea.get_config()
    config.model.gaze = "recorded"
    return config
