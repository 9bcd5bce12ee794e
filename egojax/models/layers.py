"""Small layers with PyTorch's initialisation, on the operators of `egojax.ops`."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, TypeVar

import flax.linen as nn
import jax

from egojax import ops
from egojax.models.initializers import fan_in_uniform, half_for_motion, small_normal

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Key

    from egojax.ops.resampling import Volume

Layer = TypeVar("Layer", bound=nn.Module)


class Linear(nn.Module):
    """Computes in its input's dtype. With `readout`, returns `output @ readout` for less work."""

    features: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*tokens inputs"],
        readout: Float[Array, "features outputs"] | None = None,
    ) -> Float[Array, "*tokens outputs"]:
        kernel = self.param("kernel", small_normal, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if readout is not None:
            kernel, bias = kernel @ readout, bias @ readout
        y = ops.matmul(x.reshape(-1, x.shape[-1]), kernel.astype(x.dtype))
        return (y + bias.astype(x.dtype)).reshape(*x.shape[:-1], -1)


class LayerNorm(nn.Module):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Float[Array, "*tokens channels"]) -> Float[Array, "*tokens channels"]:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return ops.layer_norm(x, scale, bias, epsilon=self.epsilon)


class Conv3d(nn.Module):
    features: int
    window: ops.Triple
    stride: ops.Triple
    motion_filters: bool = False

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        init = fan_in_uniform(math.prod(self.window) * x.shape[-1])
        draw = half_for_motion(init) if self.motion_filters else init
        kernel = self.param("kernel", draw, (*self.window, x.shape[-1], self.features))
        bias = self.param("bias", init, (self.features,))
        padding = ops.centred_padding(self.window)
        y = ops.conv3d(x, kernel.astype(x.dtype), stride=self.stride, padding=padding)
        return y + bias.astype(x.dtype)


class LastLayer(nn.Module):
    """Changes nothing. It marks the activations that Grad-CAM++ explains."""

    def __call__(self, x: Volume) -> Volume:
        return x


def head_keys(clip_keys: Key[Array, "batch"]) -> Key[Array, "batch"]:
    """For a head on GLC's encoder, whose drop-path has drawn from the keys themselves."""
    return jax.vmap(lambda key: jax.random.fold_in(key, 1))(clip_keys)


def dropped_out(
    x: Float[Array, "*shape"], rate: float, key: Key[Array, ""]
) -> Float[Array, "*shape"]:
    return x * jax.random.bernoulli(key, 1 - rate, x.shape) / (1 - rate) if rate else x


@functools.cache
def recomputed(layer: type[Layer], remat: bool) -> type[Layer]:
    """With `remat`, the backward pass computes the layer's activations again, and stores none."""

    class Tied(layer):  # type: ignore[valid-type, misc]
        def __call__(self, x: Any, **options: Any) -> Any:
            if self.is_initializing():
                return layer.__call__(self, x, **options)
            # Transposed, this makes the compiler finish the weights' gradients with the input's.
            # If it left them until the end, it would keep every activation after all.
            params, x = jax.lax.optimization_barrier((self.variables["params"], x))
            call = nn.map_variables(layer.__call__, "params", lambda _: {"params": params})
            return call(self, x, **options)

    return nn.remat(Tied) if remat else layer
