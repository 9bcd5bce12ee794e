"""An action model from your own labelled segments: a small head on a frozen V-JEPA 2's features.

egojax prepare recordings RECORDINGS --data-dir data
egojax train vjepa_action_finetune --data-dir data --workdir runs/actions
"""

from ml_collections import ConfigDict

from egojax.training.defaults import run_settings

from . import gaze_attention_egtea

_ENCODER = {"width": 1024, "depth": 24, "heads": 16, "hidden": 4096, "patch": 16}


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            **run_settings(),
            "architecture": "vjepa_action",
            "model": {
                "encoder": {"name": "vjepa2", "pooled": True, **_ENCODER},
                "gaze": "none",
                "pooler": {"blocks": 0, "heads": 16},
                "gaze_head": {"name": "gaze_matcher", "width": 32},
                "dropout": 0.1,
            },
            "pretrained": "hf://facebook/vjepa2-vitl-fpc64-256"
            "@b3c1679b7c34d3255ef3547f27c7b226aefab26f",
            "inherit": ",".join(f"model.encoder.{name}" for name in _ENCODER),
            "frozen": "params/encoder/*",
            "cache_features": True,
            "input": {
                "frames": 8,
                "frame_stride": 3,
                "fps": 24.0,
                "size": 128,
                "short_side": 0,
                "framing": "centre",
            },
            "augmentation": {"most_zoom": 1.0, "flip": False},
            "data": {"dataset": "recordings", "split": "train_actions", "window_step": 24},
            "loss": gaze_attention_egtea.get_config().loss.to_dict()
            | {"estimator": "local_expectation"},
            "optimizer": {
                "name": "adamw",
                "learning_rate": 2e-3,
                "least_learning_rate": 0.0,
                "warmup_share": 0.05,
                "weight_decay": 0.05,
                "clip_norm": 1.0,
            },
            "batch_size": 16,
            "epochs": 1,
            "steps": 600,  # A few segments need as many as several hundred do.
            # On a few segments, accuracy would tie at most steps.
            "validation": {"share": 0.2, "every": 0, "metric": "probability", "use_best": True},
            "checkpoint_every": 2000,
        }
    ).lock()
