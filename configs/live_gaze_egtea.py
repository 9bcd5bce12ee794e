"""`live_gaze` on EGTEA Gaze+, split 1, with the causal head and the distillation of ECOGaze.

    egojax train live_gaze_egtea --data-dir data --workdir runs/live

Li et al. report F1 45.9. That has not been measured with egojax. The augmentation, the loss and
the schedule are GLC's.
"""

from ml_collections import ConfigDict

from . import glc_egtea, live_gaze_finetune


def get_config() -> ConfigDict:
    config, small = glc_egtea.get_config().to_dict(), live_gaze_finetune.get_config().to_dict()
    config |= {k: small[k] for k in ("architecture", "model", "pretrained", "inherit", "frozen")}
    head = {"dropout": 0.0, "blocks": 3, "width": 384, "heads": 6, "past": 7, "look_ahead": 5}
    config["model"]["gaze_head"] |= head | {"optional": False}
    config["input"] |= {"frame_stride": 8, "size": 224}
    config["loss"]["distillation"] = 1.0
    # The two readouts start at zero, and have far to go.
    config["learning_rate_factors"] = "params/gaze_head/kernel=30,params/gaze_head/blocks_kernel=30"
    return ConfigDict(config).lock()
