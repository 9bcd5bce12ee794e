"""Actions on EGTEA Gaze+, split 1: V-JEPA 2's attentive pooler on its frozen encoder.

    egojax train vjepa_action_egtea --data-dir data --workdir runs/vjepa

It has not been trained on EGTEA. `--config.model.gaze=latent` puts gaze attention in the pooler's
place.
"""

from ml_collections import ConfigDict

from . import vjepa_action_finetune


def get_config() -> ConfigDict:
    config = vjepa_action_finetune.get_config()
    config.model.encoder.pooled = False
    config.model.pooler.blocks = 3
    config.input.update(frames=16, size=256, short_side=292)
    config.augmentation.update(most_zoom=1.25, flip=True)
    config.data.update(dataset="egtea", split="train_split1", window_step=0)
    config.optimizer.update(learning_rate=3e-4, least_learning_rate=1e-6)
    config.validation.share = 0.0
    config.update(cache_features=False, batch_size=32, epochs=20, steps=0, checkpoint_every=500)
    return config
