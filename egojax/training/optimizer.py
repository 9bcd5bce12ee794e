"""The two papers' optimizers. The defaults are their recipes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax


@dataclasses.dataclass(frozen=True)
class AdamW:
    """GLC's: a linear warm-up, then a cosine.

    Attributes:
        least_learning_rate: Where the warm-up starts and the cosine ends.
        warmup_share: Of all steps.
        weight_decay: Not applied to one-dimensional parameters.
    """

    learning_rate: float = 1e-4
    least_learning_rate: float = 1e-6
    warmup_share: float = 0.2
    weight_decay: float = 0.05
    clip_norm: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.least_learning_rate <= self.learning_rate:
            raise ValueError(
                "learning_rate must be at least least_learning_rate, and that at least 0"
            )
        if not 0 <= self.warmup_share < 1:
            raise ValueError(f"warmup_share is {self.warmup_share}; give at least 0 and below 1")
        if not (self.clip_norm > 0 and self.weight_decay >= 0):
            raise ValueError("clip_norm must be positive, and weight_decay at least 0")

    def schedule(self, steps: int) -> optax.Schedule:
        warmup, least, peak = (
            self.warmup_share * steps,
            self.least_learning_rate,
            self.learning_rate,
        )

        def rate(step: jax.typing.ArrayLike) -> jax.Array:
            rising = step / max(warmup, 1e-9)
            falling = 0.5 + 0.5 * jnp.cos(jnp.pi * (step - warmup) / (steps - warmup))
            return least + (peak - least) * jnp.where(step < warmup, rising, falling)  # type: ignore[operator]

        return rate

    def transformation(self, steps: int) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm),
            optax.adamw(
                self.schedule(steps),
                weight_decay=self.weight_decay,
                mask=lambda params: jax.tree.map(lambda param: param.ndim > 1, params),
            ),
        )


@dataclasses.dataclass(frozen=True)
class Sgd:
    """Gaze attention's: momentum, with the rate cut to a tenth at each of `drop_shares` of the run.

    The L2 decay is added after the gradient is clipped, as PyTorch does.
    """

    learning_rate: float = 0.032
    momentum: float = 0.9
    drop_shares: tuple[float, ...] = (8 / 18, 15 / 18)
    weight_decay: float = 4e-5
    clip_norm: float = 20.0

    def __post_init__(self) -> None:
        if min(self.learning_rate, self.weight_decay) < 0 or not 0 <= self.momentum < 1:
            raise ValueError(
                "learning_rate and weight_decay must be at least 0, and momentum below 1"
            )
        if self.clip_norm <= 0 or not all(0 <= share <= 1 for share in self.drop_shares):
            raise ValueError("clip_norm must be positive, and drop_shares within 0..1")

    def schedule(self, steps: int) -> optax.Schedule:
        drops = jnp.array([round(share * steps) for share in self.drop_shares])
        return lambda step: self.learning_rate * 0.1 ** (drops <= step).sum()

    def transformation(self, steps: int) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm),
            optax.add_decayed_weights(self.weight_decay),
            optax.sgd(self.schedule(steps), self.momentum),
        )


def make_optimizer(name: str, **settings: Any) -> AdamW | Sgd:
    if name not in ("adamw", "sgd"):
        raise ValueError(f"the optimizer is {name!r}; use 'adamw' or 'sgd'")
    return AdamW(**settings) if name == "adamw" else Sgd(**settings)


def scaled_by_path(
    optimizer: optax.GradientTransformation, factors: Mapping[str, float]
) -> optax.GradientTransformation:
    """Multiplies the learning rate of the parameters at paths such as `params/head/bias`."""

    def scale(path: Any, update: jax.Array) -> jax.Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        return update * factors.get(f"params/{name}", 1)

    def update(grads: Any, state: Any, params: Any = None) -> Any:
        updates, state = optimizer.update(grads, state, params)
        return jax.tree.map_with_path(scale, updates), state

    return optax.GradientTransformation(optimizer.init, update) if factors else optimizer
