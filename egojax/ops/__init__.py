"""Video operators, channels-last. The only package with per-platform code."""

from egojax.ops.attention import attention, attention_weights
from egojax.ops.convolution import conv3d
from egojax.ops.depthwise import depthwise_conv3d, depthwise_conv3d_transpose, keep_pooled_cells
from egojax.ops.pointwise import gelu, layer_norm
from egojax.ops.resampling import Triple, max_pool_spatial, upsample_linear

__all__ = [
    "Triple",
    "attention",
    "attention_weights",
    "conv3d",
    "depthwise_conv3d",
    "depthwise_conv3d_transpose",
    "gelu",
    "keep_pooled_cells",
    "layer_norm",
    "max_pool_spatial",
    "upsample_linear",
]
