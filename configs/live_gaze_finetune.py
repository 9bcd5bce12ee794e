"""A gaze model from your own recordings: a frozen DINOv2-S, and a small head on its features.

egojax prepare recordings RECORDINGS --data-dir data
egojax train live_gaze_finetune --data-dir data --workdir runs/mine
"""

from ml_collections import ConfigDict

from egojax.training.defaults import run_settings

_ENCODER = {
    "width": 384,
    "depth": 12,
    "heads": 6,
    "mlp_ratio": 4,
    "patch": 14,
    "pretrained_size": 518,
    "registers": 4,
}
_BLOCKS = {"blocks": 1, "width": 32, "heads": 2, "past": 3, "look_ahead": 0, "optional": True}


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            **run_settings(),
            "architecture": "live_gaze",
            "model": {
                "encoder": {"name": "dinov2", **_ENCODER},
                "gaze_head": {"name": "gaze_readout", "dropout": 0.5, **_BLOCKS},
            },
            "pretrained": "hf://facebook/dinov2-with-registers-small"
            "@0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
            "inherit": ",".join(f"model.encoder.{name}" for name in _ENCODER),
            "frozen": "params/encoder/*",
            "cache_features": True,
            "input": {"frames": 4, "frame_stride": 3, "fps": 24.0, "size": 182, "framing": "whole"},
            "augmentation": {"most_zoom": 1.0, "flip": False},
            # Neighbouring frames look alike, so every third teaches as much as all of them.
            "data": {"dataset": "recordings", "split": "train", "workers": -1, "window_step": 3},
            "loss": {"kl_direction": "target_first", "distillation": 1.0},
            "optimizer": {
                "name": "adamw",
                "learning_rate": 1e-2,
                "least_learning_rate": 0.0,
                "warmup_share": 0.0,
                "weight_decay": 1.0,
                "clip_norm": 1.0,
            },
            "batch_size": 8,
            "epochs": 10,
            "steps": 0,
            "validation": {"share": 0.2, "every": 0, "metric": "mean_distance", "use_best": True},
            "checkpoint_every": 2000,
            "threshold_clips": 8,
        }
    ).lock()
