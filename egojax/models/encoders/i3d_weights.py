"""Where each weight of gaze attention is in the authors' files and in pytorch-i3d's."""

from __future__ import annotations

import re
from typing import Any

from egojax.models.encoders.inception import BLOCKS, scaled
from egojax.models.weight_tables import (
    CONVOLUTION,
    LINEAR,
    POINTWISE,
    SAME,
    Source,
    StateDict,
    WeightTable,
)

_STEM = "Conv3d_1a_7x7.conv3d.weight"
_SCOPES = {
    "rgb": "base.model_rgb",
    "flow": "base.model_flow",
    "gaze_network": "gaze",
    "head": "attn",
}
_UNITS = {
    "conv_1a": ["Conv3d_1a_7x7"],
    "conv_2b": ["Conv3d_2b_1x1"],
    "conv_2c": ["Conv3d_2c_3x3"],
    "pointwise": ["b0", "b1a", "b2a"],
    "wide": ["b1b"],
    "narrow": ["b2b"],
    "pooled": ["b3b"],
}
# For each leaf of a unit: whether the convolution or the norm has it, and its name there.
_LEAVES = {
    "kernel": (0, "weight"),
    "offset": (0, "bias"),
    "scale": (1, "weight"),
    "bias": (1, "bias"),
    "mean": (1, "running_mean"),
    "var": (1, "running_var"),
}
_LINEAR = {
    "logits": ("g3", POINTWISE),
    "attention": ("fc", LINEAR),
    "classifier": ("fc_f", POINTWISE),
}


def _source_of(path: str) -> Source | None:
    _, scope, *rest = path.replace("/encoder/", "/", 1).split("/")
    if scope not in _SCOPES:
        return None
    *blocks, layer, leaf = rest
    prefix = ".".join([_SCOPES[scope], *(block.capitalize() for block in blocks)])
    part, name = _LEAVES[leaf]
    if layer in _LINEAR:
        owner, conversion = _LINEAR[layer]
        return Source((f"{prefix}.{owner}.{name}",), conversion if leaf == "kernel" else SAME)
    if layer in _UNITS:
        owners = [f"{unit}.{('conv3d', 'bn')[part]}" for unit in _UNITS[layer]]
    else:  # The gaze network's conv_1 is g1 and b1.
        owners = [f"{'gb'[part]}{layer[-1]}"]
    keys = tuple(f"{prefix}.{owner}.{name}" for owner in owners)
    channels = BLOCKS[blocks[0][-2:]][:2] if layer == "pointwise" else ()
    return Source(
        keys,
        CONVOLUTION if leaf == "kernel" else SAME,
        sizes=lambda encoder: [scaled(count, encoder.width) for count in channels],
    )


def _files(state: dict[str, Any]) -> dict[str, Any]:
    """Their code saves each part through `DataParallel`, which adds the prefix."""
    files: dict[str, Any] = {}
    for key, tensor in state.items():
        part, name = key.split(".", 1)
        files.setdefault(f"{part}.pt", {})[f"module.{name}"] = tensor
    return files


def _rename(state: StateDict) -> StateDict:
    """Tells the files apart by their keys, and the two Kinetics files by their input channels."""
    if _STEM in state:
        prefix = f"base.model_{'flow' if state[_STEM].shape[1:2] == (2,) else 'rgb'}."
        return {prefix + key: array for key, array in state.items()}
    owners = (
        (r"model_(rgb|flow)\.", "base."),
        (r"fc(_f)?\.", "attn."),
        (r"Mixed_5|[gb]\d\.", "gaze."),
    )
    return {
        next((prefix for pattern, prefix in owners if re.match(pattern, key)), "") + key: array
        for key, array in state.items()
    }


WEIGHTS = WeightTable(
    rename=_rename,
    source_of=_source_of,
    files=_files,
    is_starting_point=lambda keys: all(key.startswith("base.") for key in keys),
    is_generic=lambda keys: any(".logits." in key for key in keys),  # Kinetics' classifier.
    dropped=r"base\.model_(rgb\.logits|flow)\..*|\w+/(encoder/)?flow/.*",
    new=r"\w+/(gaze_network|head)/.*",
    added="",
)
