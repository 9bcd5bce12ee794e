"""Settings that every run has, whatever its model. A config that omits one gets this value."""

from typing import Any


def run_settings() -> dict[str, Any]:
    return {
        "reference_batch_size": 0,  # If not 0, the recipe is rescaled from this batch size.
        "accumulation": 1,
        "remat": False,
        "pretrained": "",  # The default for --init.
        "inherit": "",
        "new": "",
        "frozen": "",
        "learning_rate_factors": "",
        "cache_features": False,
        "validation": {"share": 0.0, "every": 500, "metric": "", "use_best": False},
        "dtype": "auto",  # bfloat16 on accelerators, float32 on the CPU.
        "seed": 0,
        "log_every": 20,
        "checkpoint_every": 500,
        "profile_steps": 0,
    }


def with_run_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the config with a value for each of those settings."""
    shared = {"data": {"workers": -1, "window_step": 0}, "input": {"horizon": 0.0}}
    defaults = run_settings() | shared
    groups = {name: defaults[name] | config.get(name, {}) for name in ("validation", *shared)}
    return defaults | config | groups
