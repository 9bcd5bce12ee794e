"""Recomputes `cases/gaze_attention.npz`, which holds outputs of the authors' released code.

It imports no pytest and no PyTorch.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from egojax.estimators import realization_losses
from egojax.models.encoders.i3d_weights import WEIGHTS
from egojax.ops import backward_rules
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing
from egojax.weights.fitting import import_state_dicts
from tests.parity.comparing import CASES, errors_against, gradient_summaries
from tests.parity.synthetic import normal, state_dict

INPUT = Preprocessing(
    24, 1, size=224, short_side=256, flow_side=256, pixel_mean=0.5, pixel_deviation=0.5
)
SPEC = ModelSpec("gaze_attention", {}, INPUT)
LABELS = np.array([17, 80])
TAPS = ["Conv3d_1a_7x7", "Conv3d_2b_1x1", "Conv3d_2c_3x3"]
TAPS += [f"Mixed_{block}" for block in ("3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c")]


def tolerance(name):
    # I3D's gradients are ill-conditioned in float32, so their direction is checked in float64.
    limits = {"grad_norms": 2e-3, "grad_probes_float64": 1e-7}
    return limits.get(name, 1e-4 if name.startswith("train_") else 1e-5)


@functools.cache
def released_weights():
    return state_dict(CASES / "gaze_attention.layout.json")


def released_files():
    """The authors' three files, by the part of the model that each holds."""
    files = {"attn": {}, "base": {}, "gaze": {}}
    for key, array in released_weights().items():
        part, name = key.split(".", 1)
        files[part][name] = array
    return files


def imported_variables():
    return import_state_dicts(list(released_files().items()), SPEC).variables


def _inputs(dtype):
    return [
        np.tanh(normal(name, (2, channels, 24, 224, 224)).astype(dtype)).transpose(0, 2, 3, 4, 1)
        for name, channels in (("rgb", 3), ("flow", 2))
    ]


def inference_errors(variables):
    module, gaze = build(SPEC).module, np.eye(49, dtype="f")[[[3, 24, 47], [10, 0, 33]]]

    def one_clip(variables, features, sample, label):
        def loss(z):
            return -jax.nn.log_softmax(module.apply(variables, features, z, method="classify"))[
                label
            ]

        return realization_losses(loss, sample)

    @jax.jit
    def everything(variables, rgb, flow):
        outputs, state = module.apply(variables, rgb, flow, gaze, capture_intermediates=True)
        seen = flatten_dict(state["intermediates"]["rgb"], sep="/")
        ours = {
            tap: "_".join(tap.lower().replace("3d_", "_", tap[0] == "C").split("_")[:2])
            for tap in TAPS
        }
        taps = {
            tap: seen.get(f"{name}/unpooled", seen[f"{name}/__call__"])
            for tap, name in ours.items()
        }
        return outputs | {
            "features": outputs["features"].transpose(0, 4, 1, 2, 3)[:, :32],
            "realization_losses": jax.vmap(one_clip, (None, 0, 0, 0))(
                variables, outputs["features"], gaze, LABELS
            ),
            **{
                f"tap/base.model_rgb.{tap}": output[0].mean((0, 1, 2))[:32]
                for tap, (output,) in taps.items()
            },
        }

    return errors_against("gaze_attention", everything(variables, *_inputs(np.float32)))


def training_errors(variables, dtype=np.float32):
    """The task's own loss terms, on the case's inputs, target and noise."""
    task = build(dataclasses.replace(SPEC, settings={"dropout": 0.0}))
    task = dataclasses.replace(task, module=task.module.clone(dtype=dtype))
    variables = jax.tree.map(lambda array: array.astype(dtype), variables)
    target = jax.nn.softmax(3 * normal("gaze_target", (2, 3, 49)).astype(dtype)).at[1, 2].set(0)
    noise = np.load(CASES / "gaze_attention.npz")["gumbel"].astype(dtype)

    @backward_rules()
    def loss(params, nudge, rgb, flow):
        current, keys = {**variables, "params": params}, jax.random.split(jax.random.key(0), 2)
        outputs, _ = task.module.apply(current, rgb, flow, clip_keys=keys, mutable=["batch_stats"])
        one_clip = functools.partial(task.cross_entropy, current, task.epsilon(0))
        logits = outputs["gaze_logits"]
        cross_entropy = jax.vmap(one_clip)(
            outputs["features"], logits + nudge, LABELS, keys, noise
        ).mean()
        kl = jnp.divide(*task.divergence(logits, target.reshape(logits.shape)))
        sample = (logits.reshape(noise.shape) + noise).argmax(-1)
        terms = {"train_cross_entropy": cross_entropy, "train_kl": kl, "train_sample": sample}
        return cross_entropy + kl, terms

    gradients = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    (grads, estimate), terms = gradients(
        variables["params"], np.zeros((2, 3, 7, 7), dtype), *_inputs(dtype)
    )
    norms, probes = gradient_summaries("gaze_attention", grads, WEIGHTS, released_weights())
    if dtype == np.float64:
        return errors_against("gaze_attention", {"grad_probes_float64": probes})
    terms |= {"train_direct_estimate": 2 * estimate.reshape(noise.shape), "grad_norms": norms}
    return errors_against("gaze_attention", terms)
