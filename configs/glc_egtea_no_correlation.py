"""Ablation: the global token, but no GLC block.

egojax train glc_egtea_no_correlation --data-dir data --workdir RUN --init kinetics
"""

from ml_collections import ConfigDict

from . import glc_egtea


def get_config() -> ConfigDict:
    config = glc_egtea.get_config()
    config.model.correlation = "none"
    return config
