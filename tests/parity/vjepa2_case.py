"""V-JEPA 2 and its pooler beside `transformers`, layer by layer."""

import flax.linen as nn
import jax
import numpy as np
import torch
import transformers

import egojax
from egojax.weights.finding import find_model


def tolerance(name):
    return 1e-4 if name == "logits" else 1e-5


def errors(source, frames, size):
    """The largest difference over the largest value, of each block and of the whole model.

    A block is given the oracle's own input, so that its error is its own.
    """
    model = egojax.load(source)
    oracle = transformers.VJEPA2ForVideoClassification.from_pretrained(
        find_model(source), crop_size=size
    )
    clip = np.random.default_rng(0).normal(size=(1, frames, size, size, 3)).astype(np.float32)
    seen, layers = {}, {"encoder": oracle.vjepa2.encoder.layer}
    layers["action_head"] = oracle.pooler.self_attention_layers
    for part, blocks in layers.items():
        for i, block in enumerate(blocks):
            path = f"{part}/block_{i}"
            block.register_forward_hook(lambda _, x, y, p=path: seen.update({p: (x[0], y[0])}))
    with torch.no_grad():
        logits = oracle.eval()(torch.tensor(clip).permute(0, 1, 4, 2, 3)).logits

    @jax.jit
    def run(variables, clip, inputs):
        each = {}

        def with_their_input(call, args, kwargs, context):
            path = "/".join(context.module.path)
            if path not in inputs or context.method_name != "__call__":
                return call(*args, **kwargs)
            each[path] = call(inputs[path], **kwargs)
            return each[path]

        with nn.intercept_methods(with_their_input):
            return model.module.apply(variables, clip)["class_logits"], each

    _, each = run(model.variables, clip, {path: x.numpy() for path, (x, _) in seen.items()})
    pairs = {path: (each[path], y) for path, (_, y) in seen.items()}
    pairs["logits"] = run(model.variables, clip, {})[0], logits
    return {
        name: float(np.abs(ours - x.numpy()).max() / x.abs().max())
        for name, (ours, x) in pairs.items()
    }
