"""Ablation: MViT and the decoder alone, with no global token and so no GLC block.

egojax train glc_egtea_no_global_token --data-dir data --workdir RUN --init kinetics
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    config = glc_egtea.get_config()
    config.model.global_token = False
    config.model.correlation = "none"
    return config
