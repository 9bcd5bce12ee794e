"""GLC as the authors trained it on Ego4D's gaze subset, to import their weights.

    egojax import glc_ego4d FILE --out glc_ego4d

The paper reports F1 43.1. That has not been measured with egojax.
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    config = glc_egtea.get_config()
    config.data.dataset = "ego4d"
    config.data.split = "train"
    config.input.fps = 30.0
    config.epochs = 15
    config.optimizer.warmup_share = 5 / 15
    return config
