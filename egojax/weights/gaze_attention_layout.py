"""Where each weight of gaze attention is in the authors' files and in pytorch-i3d's."""

from __future__ import annotations

import re

import numpy as np

from egojax.weights.layout import Convert, Layout, StateDict, convolution, linear, same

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


def _pointwise(array: np.ndarray) -> np.ndarray:
    return array.squeeze((2, 3, 4)).T


_LINEAR: dict[str, tuple[str, Convert]] = {
    "logits": ("g3", _pointwise),
    "attention": ("fc", linear),
    "classifier": ("fc_f", _pointwise),
}


def _sources_of(path: str) -> tuple[tuple[str, ...], Convert]:
    _, scope, *blocks, layer, leaf = path.split("/")
    prefix = ".".join([_SCOPES[scope], *(block.capitalize() for block in blocks)])
    if layer in _LINEAR:
        name, convert = _LINEAR[layer]
        return (f"{prefix}.{name}.{_LEAVES[leaf][1]}",), convert if leaf == "kernel" else same
    part, name = _LEAVES[leaf]
    if layer in _UNITS:
        owners = [f"{unit}.{('conv3d', 'bn')[part]}" for unit in _UNITS[layer]]
    else:  # The gaze network's conv_1 is g1 and b1.
        owners = [f"{'gb'[part]}{layer[-1]}"]
    convert = convolution if leaf == "kernel" else same
    keys = tuple(f"{prefix}.{owner}.{name}" for owner in owners)
    return keys, lambda *arrays: convert(np.concatenate(arrays))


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


LAYOUT = Layout(
    rename=_rename,
    sources_of=_sources_of,
    is_starting_point=lambda keys: all(key.startswith("base.") for key in keys),
    dropped=r"base\.model_(rgb\.logits|flow)\..*|\w+/flow/.*",
    new=r"\w+/(gaze_network|head)/.*",
)
