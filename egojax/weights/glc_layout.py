"""Where each of GLC's weights is in the released checkpoints and in Kinetics MViT-B."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

Convert = Callable[[np.ndarray], np.ndarray]


def _same(array: np.ndarray) -> np.ndarray:
    return array


def _linear(array: np.ndarray) -> np.ndarray:
    return array.T


def _convolution(array: np.ndarray) -> np.ndarray:
    return array.transpose(2, 3, 4, 1, 0)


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
    (r"(embed\.proj(_\d)?\.)kernel", r"\1weight", _convolution),
    (r"classifier_kernel", "classifier.weight", lambda array: array.reshape(-1, 1)),
    (r"classifier_bias", "classifier.bias", _same),
    (r"spatial_position", "pos_embed_spatial", _square_grid),
    (r"temporal_position", "pos_embed_temporal", lambda array: array.reshape(array.shape[-2:])),
    (r"kernel", "weight", _linear),
    (r"scale", "weight", _same),
    (r"(mean|var)", r"running_\1", _same),
    (r"bias", "bias", _same),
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

ALWAYS_DROPPED = r".*\.num_batches_tracked"
DROPPED_FROM_KINETICS = r"cls_token|pos_embed_class|(norm|head)\..*"
NEW_AFTER_KINETICS = r"\w+/(decoder|encoder/(norm|global_embedding|correlation))/.*"
# SlowFast leaves out a pool of stride 1, where GLC and torchvision keep it.
ABSENT_FROM_SLOWFAST = r"params/encoder/block_1[45]/(key|value)/(pool|norm/.*)"


def source_of(path: str) -> tuple[str, Convert]:
    """For a path such as `params/encoder/norm/scale`: its PyTorch key, and how to convert that."""
    name = path.split("/", 1)[1]
    for pattern, replacement in _SCOPES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    pattern, leaf, convert = next(rule for rule in _LEAVES if re.search(rule[0] + "$", name))
    return re.sub(pattern + "$", leaf, name).replace("/", "."), convert


def slowfast_name(key: str) -> str:
    for pattern, replacement in _TORCHVISION_TO_SLOWFAST:
        key = re.sub(pattern, replacement, key)
    return key


def is_kinetics(keys: set[str]) -> bool:
    """MViT as trained for Kinetics: a class token, and nothing of GLC's."""
    return "cls_token" in keys and not any(key.startswith("global_") for key in keys)
