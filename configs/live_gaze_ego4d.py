"""`live_gaze` on Ego4D's gaze subset, with the causal head and the distillation of ECOGaze.

egojax prepare ego4d EGO4D --data-dir data --short-side 320
egojax train live_gaze_ego4d --data-dir data --workdir runs/live
"""

from ml_collections import ConfigDict

from . import glc_ego4d, live_gaze_egtea


def get_config() -> ConfigDict:
    return glc_ego4d.on_ego4d(live_gaze_egtea.get_config())
