"""Gaze anticipation on Ego4D, by the protocol of CSTS (Lai et al., 2024).

    egojax train live_gaze_ego4d_anticipation --data-dir data --workdir runs/ahead

Frames 22, 31, ... 85 of a clip predict the gaze in frames 86, 95, ... 149. CSTS reports F1 39.7
with audio, and 37.8 for GLC. Neither has been measured with egojax.
"""

from ml_collections import ConfigDict

from . import live_gaze_ego4d


def get_config() -> ConfigDict:
    config = live_gaze_ego4d.get_config().unlock()
    config.input.frame_stride = 9
    config.input.horizon = 64 / 30
    return config.lock()
