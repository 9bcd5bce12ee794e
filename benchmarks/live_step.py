"""One live frame of `live_gaze`, beside the same layers in PyTorch and ONNX Runtime."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.batches import make_batch, random_variables
from benchmarks.encoders import Dinov2Peer, dinov2_spec, peers_of
from benchmarks.timing import Row
from egojax.inference.memory import FrameByFrame, with_matrices_in
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec


def live_spec(large: bool) -> ModelSpec:
    """That of `live_gaze_egtea`, or of `live_gaze_finetune`, without needing ml_collections."""
    head: dict[str, Any] = {} if large else {"blocks": 1, "width": 32, "heads": 2, "past": 3}
    spec = dinov2_spec(224 if large else 182)
    frames, stride = (8, 8) if large else (4, 3)
    how = dataclasses.replace(spec.preprocessing, frames=frames, frame_stride=stride)
    head = {"name": "gaze_readout", "blocks": 3, "look_ahead": 5 * large, **head}
    return ModelSpec("live_gaze", {**spec.settings, "gaze_head": head}, how)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.space, self.time, self.hidden = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n * width)) for n in (3, 3, 4)
        )
        self.outs = nn.ModuleList(nn.Linear(n * width, width) for n in (1, 1, 4))

    def _attend(self, query: Tensor, entries: Tensor) -> Tensor:
        parts = (
            x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (query, *entries.chunk(2, 2))
        )
        return functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        width = x.shape[2]
        joined = self.space(x)
        x = x + self.outs[0](self._attend(joined[..., :width], joined[..., width:]))
        query, entry = self.time(x).transpose(0, 1).split([width, 2 * width], 2)
        x = x + self.outs[1](self._attend(query, torch.cat([recalled, entry], 1))).transpose(0, 1)
        return x + self.outs[2](functional.gelu(self.hidden(x))), entry


class _Peer(nn.Module):
    """It is handed the earlier frames' keys and values, which spares it choosing and storing."""

    def __init__(self, encoder: Any, head: Any, size: int) -> None:
        super().__init__()
        self.encoder, self.side = Dinov2Peer(encoder, size), size // encoder.patch
        self.embedding = nn.Linear(encoder.width, head.width)
        self.blocks = nn.ModuleList(_Block(head.width, head.heads) for _ in range(head.blocks))
        self.first = nn.Linear(encoder.width, 1)
        self.last = nn.Sequential(nn.LayerNorm(head.width), nn.Linear(head.width, 1))

    def forward(self, pixels: Tensor, recalled: Tensor) -> tuple[Tensor, ...]:
        tokens = self.encoder(pixels)[:, -(self.side**2) :]
        x, entries = self.embedding(tokens), []
        for block, earlier in zip(self.blocks, recalled, strict=True):
            x, entry = block(x, earlier)
            entries.append(entry)
        scores = (self.first(tokens) + self.last(x)).reshape(1, 1, self.side, self.side)
        return functional.interpolate(scores, 64, mode="bilinear").flatten().softmax(0), *entries


def live_row(large: bool, dtype: str) -> Row:
    task = build(spec := live_spec(large), dtype)
    variables = with_matrices_in(dtype, random_variables(spec))
    frame, one = {"rgb": make_batch(spec, 1)["rgb"][:, :1]}, FrameByFrame(task)
    state = one.empty(variables)

    def answer(*arguments: Any) -> Any:
        outputs, state = one(*arguments)
        return task.heatmaps(outputs), state

    advance = jax.jit(answer, donate_argnums=1)

    def ours() -> np.ndarray:
        nonlocal state
        heatmap, state = advance(variables, state, frame, np.float32(1 / 30))
        return np.asarray(heatmap)

    parts, size = task.module.parts, spec.preprocessing.size
    peer, head = _Peer(parts.encoder, parts.gaze_head, size), parts.gaze_head
    recalled = torch.randn(head.blocks, peer.side**2, head.past, 2 * head.width)
    peers = peers_of(peer, dtype, torch.randn(1, 3, size, size), recalled)
    return Row(f"{head.blocks} block(s) of {head.width} at {size} px", ours, peers)
