"""Recomputes `cases/glc_gaze.npz`, which holds outputs of the authors' released PyTorch code.

It imports no pytest and no PyTorch.
"""

import functools

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from egojax.models.encoders.mvit_blocks import Block, Tokens
from egojax.models.encoders.mvit_weights import WEIGHTS
from egojax.ops import backward_rules
from egojax.tasks.build import build
from egojax.tasks.heatmaps import heatmap_divergence
from egojax.tasks.spec import ModelSpec, Preprocessing
from egojax.weights.fitting import import_state_dicts
from tests.parity.comparing import CASES, errors_against, gradient_summaries
from tests.parity.synthetic import normal, state_dict

SPEC = ModelSpec("glc", {}, Preprocessing())
TAPS = {
    "patch_embed": "encoder/patch_embedding",
    "global_embed": "encoder/global_embedding",
    **{f"blocks.{i}": f"encoder/block_{i}" for i in range(16)},
    "global_fuse": "encoder/correlation",
    "norm": "encoder/norm",
    **{f"decode_block{i + 1}": f"decoder/block_{i}" for i in range(3)},
}


def tolerance(name):
    return 1e-4 if name in ("train_loss", "grad_norms", "grad_probes") else 1e-5


@functools.cache
def released_weights():
    return state_dict(CASES / "glc_gaze.layout.json")


def imported_variables():
    return import_state_dicts([("the parity weights", released_weights())], SPEC).variables


def video():
    return normal("video", (2, 3, 8, 256, 256)).transpose(0, 2, 3, 4, 1)


def _tap(output):
    values = output.values if isinstance(output, Tokens) else output
    tokens = values.reshape(-1, values.shape[-1])
    return tokens[np.linspace(0, len(tokens) - 1, 4).astype(int), :32]


def inference_errors(variables):
    module = build(SPEC).module

    def taps(variables, video):
        _, state = module.apply(variables, video, capture_intermediates=True)
        seen = flatten_dict(state["intermediates"], sep="/")
        output = {tap: seen[f"{path}/__call__"][0] for tap, path in TAPS.items()}
        # The model folds the classifier into the last block, so that block is run again alone.
        x = output["decode_block3"]
        output["decode_block4"] = Block(2, 384, 96, (2, 1, 1), (1, 16, 16), upsample=True).apply(
            {"params": variables["params"]["decoder"]["block_3"]},
            x.replace(values=x.values + output["blocks.0"].values),
        )
        on_global_token = seen["encoder/correlation/attention"][0][0, :, :, 0]
        return {f"tap/{k}": _tap(v) for k, v in output.items()} | {
            "global_weights": on_global_token
        }

    clip = video()[:1]
    logits = jax.jit(module.apply)(variables, clip)["gaze_logits"]
    return errors_against("glc_gaze", {"logits": logits, **jax.jit(taps)(variables, clip)})


def training_errors(variables):
    no_drop_path = {"drop_path": 0.0, "correlation_drop_path": 0.0}
    module = build(ModelSpec("glc", no_drop_path, SPEC.preprocessing)).module
    target = jax.nn.softmax(3 * normal("target", (2, 8, 4096))).reshape(2, 8, 64, 64)

    @backward_rules()
    def loss(params, video):
        keys = jax.random.split(jax.random.key(0), 2)
        outputs, state = module.apply(
            {**variables, "params": params}, video, clip_keys=keys, mutable=["batch_stats"]
        )
        return heatmap_divergence(outputs["gaze_logits"], target).mean(), state

    (value, state), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        variables["params"], video()
    )

    norms, probes = gradient_summaries("glc_gaze", grads, WEIGHTS, released_weights())

    # PyTorch stores the unbiased variance of the 2 x 4 x 16 x 16 cells, and Flax the biased one.
    before, after = (
        v["batch_stats"]["encoder"]["global_embedding"]["norm_2"] for v in (variables, state)
    )
    kept = 0.9 * before["var"]
    return errors_against(
        "glc_gaze",
        {
            "train_loss": value,
            "grad_norms": norms,
            "grad_probes": probes,
            "updated/global_embed.bn_2.running_mean": after["mean"],
            "updated/global_embed.bn_2.running_var": kept + (after["var"] - kept) * 2048 / 2047,
        },
    )
