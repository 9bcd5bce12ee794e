"""DINOv2 beside `transformers`, layer by layer."""

import jax
import numpy as np
import torch
import transformers

import egojax
from egojax.weights.finding import find_model

TOLERANCE = 1e-5


def errors(source, height, width):
    """For each layer, the largest difference over the largest value."""
    model = egojax.load(source)
    oracle = transformers.AutoModel.from_pretrained(find_model(source)).eval()
    frames = np.random.default_rng(0).normal(size=(1, 2, height, width, 3)).astype(np.float32)
    with torch.no_grad():
        theirs = oracle(torch.tensor(frames[0]).permute(0, 3, 1, 2), output_hidden_states=True)

    @jax.jit
    def run(variables, frames):
        return model.module.apply(variables, frames, method="encode", capture_intermediates=True)

    encoded, state = run(model.variables, frames)
    blocks, last = state["intermediates"]["encoder"], theirs.last_hidden_state
    assert encoded.tokens.shape[2:4] == (height // 14, width // 14)
    pairs = {
        **{
            f"block {i}": (blocks[f"block_{i}"]["__call__"][0], layer)
            for i, layer in enumerate(theirs.hidden_states[1:])
        },
        "class token": (encoded.leading[0], last[:, 0]),
        "tokens": (encoded.tokens, last[:, -(height // 14) * (width // 14) :]),
    }
    return {
        name: float(np.abs(np.reshape(ours, x.shape) - x.numpy()).max() / x.abs().max())
        for name, (ours, x) in pairs.items()
    }
