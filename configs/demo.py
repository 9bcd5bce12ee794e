"""A small GLC that learns `egojax synth`'s scenes in minutes on a CPU.

egojax demo
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    config = glc_egtea.get_config()
    config.model.update(width=16, depths=(1, 1, 1, 1), key_stride=4)
    config.model.update(drop_path=0.0, correlation_drop_path=0.0)
    config.input.update(frames=2, size=64)
    config.optimizer.update(learning_rate=1e-3, warmup_share=0.1)
    config.update(steps=1000, checkpoint_every=200, threshold_clips=64)
    return config
