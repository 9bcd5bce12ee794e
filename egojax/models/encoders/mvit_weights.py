"""Where each of GLC's weights is in the released checkpoints and in Kinetics MViT-B."""

from __future__ import annotations

import math
import re

import numpy as np

from egojax.models.weight_tables import (
    CONVOLUTION,
    LINEAR,
    POINTWISE,
    SAME,
    Conversion,
    Source,
    StateDict,
    WeightTable,
)

_DEPTHWISE = Conversion(
    lambda array: array.squeeze(1).transpose(1, 2, 3, 0),
    lambda array: array.transpose(3, 0, 1, 2)[:, None],
)
_FLATTENED_CHANNELS_FIRST = Conversion(
    lambda array: array.reshape(len(array), len(array), -1).T.reshape(-1, len(array)),
    lambda array: array.reshape(-1, *array.shape[-1:] * 2).T.reshape(array.shape[-1], -1),
)
_SQUARE_GRID = Conversion(
    lambda array: array.reshape(*[math.isqrt(array.shape[-2])] * 2, array.shape[-1]),
    lambda array: array.reshape(1, -1, array.shape[-1]),
)
_SEQUENCE = Conversion(lambda array: array.reshape(array.shape[-2:]), lambda array: array[None])
_TOKEN = Conversion(np.ravel, lambda array: array[None, None])
_ROLES = ("query", "key", "value")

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
    (r"^head/(?=\w+$)", "head.projection."),
    (r"attention_norm/", "norm1."),
    (r"mlp_norm/", "norm2."),
    (r"attention_out/", "attn.proj."),
    (r"skip/", "proj."),
    (r"mlp_in/", "mlp.fc1."),
    (r"mlp_out/", "mlp.fc2."),
    (r"(q)uery/norm/|(k)ey/norm/|(v)alue/norm/", r"attn.norm_\1\2\3."),
]

# Once the scopes are renamed, the first of these that matches the end gives the rest.
_LEAVES = [
    (r"(query|key|value)/linear/kernel", "attn.qkv.weight", LINEAR),
    (r"(query|key|value)/linear/bias", "attn.qkv.bias", SAME),
    (r"(decode_block\d\.)query/pool", r"\1attn.upsample_q.weight", _DEPTHWISE),
    (r"(?:(q)uery|(k)ey|(v)alue)/pool", r"attn.pool_\1\2\3.weight", _DEPTHWISE),
    (r"linear/kernel", "linear.weight", _FLATTENED_CHANNELS_FIRST),
    (r"(embed\.proj(_\d)?\.)kernel", r"\1weight", CONVOLUTION),
    (r"classifier_kernel", "classifier.weight", POINTWISE),
    (r"classifier_bias", "classifier.bias", SAME),
    (r"spatial_position", "pos_embed_spatial", _SQUARE_GRID),
    (r"temporal_position", "pos_embed_temporal", _SEQUENCE),
    (r"class_token", "cls_token", _TOKEN),
    (r"class_position", "pos_embed_class", _TOKEN),
    (r"kernel", "weight", LINEAR),
    (r"scale", "weight", SAME),
    (r"(mean|var)", r"running_\1", SAME),
    (r"bias", "bias", SAME),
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


def _source_of(path: str) -> Source | None:
    if path.split("/")[1] not in ("encoder", "decoder", "head"):
        return None
    name = path.split("/", 1)[1]
    for pattern, replacement in _SCOPES:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    pattern, leaf, conversion = next(rule for rule in _LEAVES if re.search(rule[0] + "$", name))
    key = re.sub(pattern + "$", leaf, name).replace("/", ".")
    part = (_ROLES.index(path.split("/")[-3]), 3) if ".qkv." in key else (0, 1)
    return Source((key,), conversion, part)


def _rename(state: StateDict) -> StateDict:
    for pattern, replacement in _TORCHVISION_TO_SLOWFAST:
        state = {re.sub(pattern, replacement, key): array for key, array in state.items()}
    return state


WEIGHTS = WeightTable(
    rename=_rename,
    source_of=_source_of,
    files=lambda state: {"glc.pyth": {"model_state": state}},
    is_starting_point=lambda keys: "cls_token" in keys and not any("global_" in k for k in keys),
    dropped=r"cls_token|pos_embed_class|head\..*",
    new=r"\w+/(decoder|head|encoder/(norm|global_embedding|correlation))/.*",
    # SlowFast leaves out a pool of stride 1, where GLC and torchvision keep it.
    new_together=r"params/encoder/block_1[45]/(key|value)/(pool|norm/.*)",
    resized=r".*_position",
    added="",
)
