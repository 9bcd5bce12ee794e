"""Where each of GLC's weights is in the released checkpoints and in Kinetics MViT-B."""

from __future__ import annotations

import math
import re

import numpy as np

from egojax.weights.layout import Convert, Layout, StateDict, convolution, linear, same


def _depthwise(array: np.ndarray) -> np.ndarray:
    return array.squeeze(1).transpose(1, 2, 3, 0)


def _third(which: int) -> Convert:
    return lambda array: np.split(array, 3)[which].T


def _flattened_channels_first(array: np.ndarray) -> np.ndarray:
    channels = len(array)
    return array.reshape(channels, channels, -1).transpose(2, 1, 0).reshape(-1, channels)


def _square_grid(array: np.ndarray) -> np.ndarray:
    side = math.isqrt(array.shape[-2])
    return array.reshape(side, side, array.shape[-1])


_SCOPES = [
    (r"decoder/block_(\d)/", lambda match: f"decode_block{int(match[1]) + 1}."),
    (r"encoder/block_(\d+)/", r"blocks.\1."),
    (r"encoder/correlation/", "global_fuse."),
    (
        r"encoder/global_embedding/conv_(\d)/",
        lambda match: f"global_embed.proj_{int(match[1]) + 1}.",
    ),
    (r"encoder/global_embedding/norm_(\d)/", r"global_embed.bn_\1."),
    (r"encoder/global_embedding/", "global_embed."),
    (r"encoder/patch_embedding/", "patch_embed.proj."),
    (r"(en|de)coder/", ""),
    (r"attention_norm/", "norm1."),
    (r"mlp_norm/", "norm2."),
    (r"attention_out/", "attn.proj."),
    (r"skip/", "proj."),
    (r"mlp_in/", "mlp.fc1."),
    (r"mlp_out/", "mlp.fc2."),
    (r"(q)uery/norm/|(k)ey/norm/|(v)alue/norm/", r"attn.norm_\1\2\3."),
]

# Once the scopes are renamed, the first of these that matches the end gives the rest.
_LEAVES: list[tuple[str, str, Convert]] = [
    *[
        (f"{role}/linear/{ours}", f"attn.qkv.{theirs}", _third(which))
        for which, role in enumerate(("query", "key", "value"))
        for ours, theirs in (("kernel", "weight"), ("bias", "bias"))
    ],
    (r"(decode_block\d\.)query/pool", r"\1attn.upsample_q.weight", _depthwise),
    (r"(?:(q)uery|(k)ey|(v)alue)/pool", r"attn.pool_\1\2\3.weight", _depthwise),
    (r"linear/kernel", "linear.weight", _flattened_channels_first),
    (r"(embed\.proj(_\d)?\.)kernel", r"\1weight", convolution),
    (r"classifier_kernel", "classifier.weight", lambda array: array.reshape(-1, 1)),
    (r"classifier_bias", "classifier.bias", same),
    (r"spatial_position", "pos_embed_spatial", _square_grid),
    (r"temporal_position", "pos_embed_temporal", lambda array: array.reshape(array.shape[-2:])),
    (r"kernel", "weight", linear),
    (r"scale", "weight", same),
    (r"(mean|var)", r"running_\1", same),
    (r"bias", "bias", same),
]

_TORCHVISION_TO_SLOWFAST = [
    (r"^conv_proj", "patch_embed.proj"),
    (r"^pos_encoding\.class_token", "cls_token"),
    (r"^pos_encoding\.(\w+)_pos", r"pos_embed_\1"),
    (r"\.project(\.0)?\.", ".proj."),
    (r"pool_(\w)\.pool", r"pool_\1"),
    (r"pool_(\w)\.norm_act\.0", r"norm_\1"),
    (r"mlp\.0", "mlp.fc1"),
    (r"mlp\.3", "mlp.fc2"),
]


def _sources_of(path: str) -> tuple[tuple[str, ...], Convert]:
    name = path.split("/", 1)[1]
    for pattern, replacement in _SCOPES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    pattern, leaf, convert = next(rule for rule in _LEAVES if re.search(rule[0] + "$", name))
    return (re.sub(pattern + "$", leaf, name).replace("/", "."),), convert


def _rename(state: StateDict) -> StateDict:
    for pattern, replacement in _TORCHVISION_TO_SLOWFAST:
        state = {re.sub(pattern, replacement, key): array for key, array in state.items()}
    return state


LAYOUT = Layout(
    rename=_rename,
    sources_of=_sources_of,
    is_starting_point=lambda keys: "cls_token" in keys and not any("global_" in k for k in keys),
    dropped=r"cls_token|pos_embed_class|head\..*",
    new=r"\w+/(decoder|encoder/(norm|global_embedding|correlation))/.*",
    # SlowFast leaves out a pool of stride 1, where GLC and torchvision keep it.
    new_together=r"params/encoder/block_1[45]/(key|value)/(pool|norm/.*)",
)
