"""V-JEPA 2's classifier: a learned query that attends to all tokens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from egojax.models.encoders.vit import VitBlock, block_rules, mlp
from egojax.models.initializers import small_normal
from egojax.models.layers import LayerNorm, Linear, recomputed
from egojax.models.weight_tables import (
    LINEAR,
    SAME,
    WeightTable,
    by_rules,
    linear_rules,
    norm_rules,
)
from egojax.ops.pointwise import at_least_float32

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from egojax.ops.resampling import Volume

_LAST = "pooler.cross_attention_layer"
_RULES = [
    *block_rules(
        r"action_head/block_(\d+)",
        r"pooler.self_attention_layers.\1",
        "layer_norm{}",
        [f"self_attn.{role}_proj" for role in "qkv"],
        "self_attn.out_proj",
    ),
    ("action_head/query_token", "pooler.query_tokens", SAME),
    *norm_rules("action_head/norm", f"{_LAST}.layer_norm1"),
    *linear_rules("action_head/query", f"{_LAST}.cross_attn.q_proj"),
    (r"action_head/(k|v)\w+_kernel", _LAST + r".cross_attn.\1_proj.weight", LINEAR),
    (r"action_head/(k|v)\w+_bias", _LAST + r".cross_attn.\1_proj.bias", SAME),
    *norm_rules("action_head/mlp_norm", f"{_LAST}.layer_norm2"),
    *linear_rules("action_head/mlp_in", f"{_LAST}.mlp.fc1"),
    *linear_rules("action_head/mlp_out", f"{_LAST}.mlp.fc2"),
    *linear_rules("action_head/classifier", "classifier"),
]


class AttentivePooler(nn.Module):
    """Class logits from any encoder's tokens. The defaults are V-JEPA 2's.

    Attributes:
        blocks: Transformer blocks before the query.
        heads: Attention heads of those, and of the query.
    """

    weights: ClassVar[WeightTable] = WeightTable(by_rules(*_RULES))
    hub_types: ClassVar[tuple[str, ...]] = ("VJEPA2ForVideoClassification",)
    classes: int = 174
    blocks: int = 3
    heads: int = 16
    remat: bool = False

    def __post_init__(self) -> None:
        if min(self.classes, self.heads, self.blocks + 1) < 1:
            raise ValueError("the pooler's classes and heads must be positive, blocks at least 0")
        super().__post_init__()

    @classmethod
    def settings_from_hub(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """Returns its fields for a Hugging Face `config.json`."""
        blocks, heads = int(config["num_pooler_layers"]), int(config["num_attention_heads"])
        return {"blocks": blocks, "heads": heads}

    @nn.compact
    def __call__(self, tokens: Volume) -> Float[Array, "batch classes"]:
        batch, width = len(tokens), tokens.shape[-1]
        if width % self.heads:
            raise ValueError(f"the pooler's {self.heads} heads must divide {width} channels")
        x = at_least_float32(tokens).reshape(batch, -1, width)
        for i in range(self.blocks):
            block = recomputed(VitBlock, self.remat)
            x = block(self.heads, 4 * width, tokens.dtype, False, name=f"block_{i}")(x)
        x = LayerNorm(name="norm")(x)

        def projection(name: str) -> tuple[Array, Array]:
            kernel = self.param(f"{name}_kernel", small_normal, (width, width))
            bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,))
            return kernel.reshape(width, self.heads, -1), bias

        # With one query, it and the pooled tokens are projected in place of every token. The
        # keys' bias adds the same to all scores.
        (to_key, _), (to_value, offset) = projection("key"), projection("value")
        token = self.param("query_token", small_normal, (1, 1, width))
        query = Linear(width, name="query")(token).reshape(self.heads, -1)
        scores = x @ (to_key * query).sum(-1) * query.shape[1] ** -0.5
        pooled = jax.nn.softmax(scores, 1).swapaxes(1, 2) @ x
        y = token + offset + jnp.einsum("bhc,chd->bhd", pooled, to_value).reshape(batch, 1, width)
        return Linear(self.classes, name="classifier")(y + mlp(y, 4 * width, y.dtype))[:, 0]
