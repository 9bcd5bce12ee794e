"""Video operators, channels-last. The only package with per-platform code."""

from egojax.ops.attention import (
    attention,
    attention_weights,
    fused_attention,
    narrow_attention_weights,
)
from egojax.ops.batch_norm import batch_moments
from egojax.ops.convolution import conv3d
from egojax.ops.depthwise import depthwise_conv3d, depthwise_conv3d_transpose, keep_pooled_cells
from egojax.ops.lowering import backward_rules, either, on_cuda, outermost_jit, plain_operators
from egojax.ops.optical_flow import tv_l1
from egojax.ops.pointwise import gelu, layer_norm
from egojax.ops.pooling import max_pool
from egojax.ops.products import bfloat16_is_faster, matmul
from egojax.ops.resampling import Triple, cell_weights, resize_bicubic, upsample_linear
from egojax.ops.windows import centred_padding, same_padding

__all__ = [
    "Triple",
    "attention",
    "attention_weights",
    "backward_rules",
    "batch_moments",
    "bfloat16_is_faster",
    "cell_weights",
    "centred_padding",
    "conv3d",
    "depthwise_conv3d",
    "depthwise_conv3d_transpose",
    "either",
    "fused_attention",
    "gelu",
    "keep_pooled_cells",
    "layer_norm",
    "matmul",
    "max_pool",
    "narrow_attention_weights",
    "on_cuda",
    "outermost_jit",
    "plain_operators",
    "resize_bicubic",
    "same_padding",
    "tv_l1",
    "upsample_linear",
]
