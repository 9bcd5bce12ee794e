"""GLC on Ego4D's gaze subset: the paper's recipe.

    egojax prepare ego4d EGO4D --data-dir data --short-side 320
    egojax train glc_ego4d --data-dir data --workdir runs/ego4d --init kinetics

The paper reports F1 43.1. That has not been measured with egojax.
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    return on_ego4d(glc_egtea.get_config())


def on_ego4d(config: ConfigDict) -> ConfigDict:
    config.data.dataset = "ego4d"
    config.data.split = "train"
    config.input.fps = 30.0
    config.epochs = 15
    config.optimizer.warmup_share = 5 / 15
    return config
