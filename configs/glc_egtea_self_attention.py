"""Ablation: plain self-attention in the GLC block's place.

egojax train glc_egtea_self_attention --data-dir data --workdir RUN --init kinetics
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    config = glc_egtea.get_config()
    config.model.correlation = "self_attention"
    return config
