"""DINOv2-S beside `transformers` and ONNX Runtime, with random weights."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.batches import make_batch, random_variables
from benchmarks.models import DEVICE
from benchmarks.timing import Row, Work, peak_bytes
from egojax.models import Dinov2, VJepa2
from egojax.system.processes import usable_cores
from egojax.tasks.build import build
from egojax.tasks.spec import ModelSpec, Preprocessing, numbered_classes


def dinov2_spec(size: int = 224) -> ModelSpec:
    how = Preprocessing(1, 1, size=size, framing="whole", **Dinov2.pixel_settings())
    return ModelSpec("composed", {"encoder": {"name": "dinov2"}}, how)


def _block_flops(tokens: int, width: int, hidden: int) -> float:
    return 4 * tokens * width * (2 * width + hidden + tokens)


def dinov2_flops(encoder: Dinov2, size: int) -> float:
    patches, width = (size // encoder.patch) ** 2, encoder.width
    tokens = patches + 1 + encoder.registers
    block = _block_flops(tokens, width, encoder.mlp_ratio * width)
    return encoder.depth * block + 2 * patches * 3 * encoder.patch**2 * width


class Dinov2Peer(torch.nn.Module):
    """Its table of positions already has the input's size, which spares it a resize."""

    def __init__(self, encoder: Dinov2, size: int) -> None:
        import transformers

        super().__init__()
        config: Any = transformers.Dinov2WithRegistersConfig
        sizes = {"hidden_size": encoder.width, "num_attention_heads": encoder.heads}
        self.model = transformers.AutoModel.from_config(
            config(image_size=size, patch_size=encoder.patch, **sizes), attn_implementation="sdpa"
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).last_hidden_state


def _onnx(peer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Work:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Others have turns too.
    arrays = {f"input{i}": tensor.contiguous().numpy() for i, tensor in enumerate(inputs)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(peer, inputs, path, input_names=list(arrays), verbose=False)
        session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, arrays)


def peers_of(
    peer: torch.nn.Module,
    dtype: str,
    pixels: torch.Tensor,
    *resident: torch.Tensor,
    compiled: bool = True,
) -> dict[str, Work]:
    """`pixels` travel to the device in each call, and the first output travels back."""
    on_cpu, kind = dtype == "float32" and DEVICE == "cpu", getattr(torch, dtype)
    peers = {"onnxruntime": _onnx(peer.eval(), (pixels, *resident))} if on_cpu else {}
    peer.eval().to(DEVICE, kind)
    there = [tensor.to(DEVICE, kind) for tensor in resident]

    def in_pytorch(model: Any) -> Work:
        return torch.no_grad()(lambda: model(pixels.to(DEVICE, kind), *there)[0].cpu())

    mode = "reduce-overhead" if DEVICE == "cuda" else None  # CUDA graphs, which XLA uses too.
    if compiled:
        peers["compiled"] = in_pytorch(torch.compile(peer, dynamic=False, mode=mode))
    return peers | {"eager": in_pytorch(peer)}


def dinov2_row(large: bool, frames: int | None, dtype: str) -> Row:
    """Large is one frame at 224 pixels, and small is three at 112."""
    size, frames = (224, frames or 1) if large else (112, frames or 3)
    task = build(spec := dinov2_spec(size), dtype)
    variables, batch = jax.device_put(random_variables(spec)), make_batch(spec, frames)
    predict, encoder = task.jit(task.predict), task.module.parts.encoder
    pixels = torch.tensor(np.array(task.inputs(batch)["rgb"][:, 0])).permute(0, 3, 1, 2)
    peers = peers_of(Dinov2Peer(encoder, size), dtype, pixels)
    return Row(
        f"{frames} frame(s) at {size} px",
        lambda: predict(variables, batch),
        peers,
        lambda: peak_bytes(predict, variables, batch),
        frames * dinov2_flops(encoder, size),
    )


def vjepa2_spec(frames: int = 16, size: int = 256) -> ModelSpec:
    how = Preprocessing(frames, 4, 12.0, size, **VJepa2.pixel_settings())
    parts = {"encoder": {"name": "vjepa2"}, "action_head": {"name": "attentive_pooler"}}
    return ModelSpec("composed", parts, how, numbered_classes(174))


class _VJepa2Peer(torch.nn.Module):
    def __init__(self, size: int) -> None:
        import transformers

        super().__init__()
        config: Any = transformers.VJEPA2Config
        self.model = transformers.AutoModelForVideoClassification.from_config(
            config(crop_size=size, num_labels=174, pred_num_hidden_layers=0),
            attn_implementation="sdpa",
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits


def vjepa2_row(large: bool, clips: int | None, dtype: str, names: list[str]) -> Row:
    """With its pooler. Large is a clip of 16 frames at 256 pixels, and small is 8 at 128."""
    (frames, size), clips = (16, 256) if large else (8, 128), clips or 1
    task = build(spec := vjepa2_spec(frames, size), dtype)
    variables, batch = jax.device_put(random_variables(spec)), make_batch(spec, clips)
    predict, encoder = task.jit(task.predict), task.module.parts.encoder
    pixels = torch.tensor(np.array(task.inputs(batch)["rgb"])).permute(0, 1, 4, 2, 3)
    tokens = frames // 2 * (size // encoder.patch) ** 2
    blocks = encoder.depth + task.module.parts.action_head.blocks
    return Row(
        f"{clips} clip(s) of {frames} frames at {size} px",
        lambda: predict(variables, batch),
        peers_of(_VJepa2Peer(size), dtype, pixels, compiled="compiled" in names),
        lambda: peak_bytes(predict, variables, batch),
        clips * blocks * _block_flops(tokens, encoder.width, encoder.hidden),
    )
