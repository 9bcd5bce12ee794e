"""A head of your own on a frozen DINOv2, and a config that trains it.

egojax train examples/own_head.py --data-dir data --workdir runs/own
egojax eval runs/own --data-dir data --plugin examples/own_head.py
"""

import flax.linen as nn
from egojax.configs import live_gaze_finetune
from ml_collections import ConfigDict

import egojax
from egojax.models import CentrePrior


class Neighbours(nn.Module):
    """Scores each token together with the eight around it."""

    hidden: int
    remembered_steps = 0  # It sees each frame alone, so it can run live.

    @nn.compact
    def __call__(self, tokens):  # (batch, time, rows, columns, channels)
        x = nn.gelu(nn.Dense(self.hidden)(tokens))
        scores = nn.Conv(1, (3, 3), kernel_init=nn.initializers.zeros)(x)[..., 0]
        return CentrePrior()(scores)


egojax.register_head("neighbours", Neighbours)


def get_config():
    config = live_gaze_finetune.get_config()
    config.model.gaze_head = ConfigDict({"name": "neighbours", "hidden": 16})
    config.optimizer.learning_rate = 1e-3
    return config
