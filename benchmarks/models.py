"""The full-size models and their PyTorch baselines, as work to time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor

from benchmarks.baseline.torch_gaze_attention import GazeAttention
from benchmarks.baseline.torch_glc import Glc, heatmap_loss
from benchmarks.batches import make_batch, random_variables
from benchmarks.timing import Row, Work, peak_bytes
from egojax.estimators import realization_losses
from egojax.models.weight_tables import StateDict
from egojax.ops import outermost_jit
from egojax.system.devices import DEVICE_AXIS, replicate
from egojax.tasks.build import build
from egojax.tasks.heatmaps import gaze_target
from egojax.tasks.latent_targets import latent_target
from egojax.tasks.spec import ModelSpec
from egojax.training.optimizer import AdamW, Sgd
from egojax.training.step import State, make_train_step
from egojax.weights.torch_files import export_state_dict
from tests.parity import gaze_attention_case, glc_case

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
torch.backends.cudnn.benchmark = True  # As XLA does, it then times cuDNN's algorithms.
PEERS = ("eager", "channels_last", "compiled")
Tensors = dict[str, Tensor]


def _run_glc(weights: Tensors, batch: Tensors, training: bool) -> Tensor:
    logits = Glc(weights, training, fused=True).gaze((batch["rgb"] / 255 - 0.45) / 0.225)
    return heatmap_loss(logits, batch["target"]) if training else logits


def _run_gaze_attention(weights: Tensors, batch: Tensors, training: bool) -> Tensor:
    model = GazeAttention(weights, training)
    rgb, flow = batch["rgb"] / 127.5 - 1, batch["flow"] / 127.5 - 1
    if training:
        target = batch["target"].flatten(2)
        noise = -torch.empty_like(target).exponential_().log()
        return torch.stack(model.loss(rgb, flow, target, batch["action"].long(), noise, 1000)).sum()
    logits, features = model.encode(rgb, flow)
    scores = logits.flatten(2)
    gaze = torch.nn.functional.one_hot(scores.argmax(-1), scores.shape[-1])
    return model.classify(gaze.float(), features)


@dataclasses.dataclass(frozen=True)
class Subject:
    case: ModuleType
    flops: float
    paper_batch: int
    recipe: AdamW | Sgd
    target: Callable[[dict[str, Any]], jax.Array]
    run_peer: Callable[[Tensors, Tensors, bool], Tensor]
    peer_optimizer: Callable[[list[Tensor]], torch.optim.Optimizer]


SUBJECTS = {
    "glc": Subject(
        glc_case,
        188e9,
        16,
        AdamW(),
        lambda batch: gaze_target(batch["gaze"], batch["rgb"].shape[2] // 4),
        _run_glc,
        lambda weights: torch.optim.AdamW(weights, 1e-6, weight_decay=0.05, fused=True),
    ),
    "gaze_attention": Subject(
        gaze_attention_case,
        162e9,
        24,
        Sgd(),
        lambda batch: latent_target(batch["gaze"], batch["fixating"], batch["rgb"].shape[2] // 32),
        _run_gaze_attention,
        lambda weights: torch.optim.SGD(weights, 0.032, 0.9, weight_decay=4e-5, fused=True),
    ),
}


def ours(
    subject: Subject, spec: ModelSpec, training: bool, batch: dict[str, np.ndarray], dtype: str
) -> tuple[Work, Callable[[], int]]:
    """The work, and a function that gives its peak memory."""
    devices = jax.local_devices()[:1]
    variables = replicate(random_variables(spec), devices)
    if not training:
        predict = outermost_jit(build(spec, dtype).predict)
        return lambda: predict(variables, batch), lambda: peak_bytes(predict, variables, batch)
    optimizer = subject.recipe.transformation(10_000)
    step = make_train_step(build(spec, dtype, DEVICE_AXIS), optimizer, devices)
    moments = optimizer.init(variables["params"])
    state = replicate(State(jnp.int32(0), jnp.int32(0), variables, moments), devices)

    def train() -> State:
        nonlocal state
        state, _ = step(state, batch)
        return state

    return train, lambda: peak_bytes(step, state, batch)


def _peer_weights(state: StateDict, training: bool, layout: torch.memory_format) -> Tensors:
    weights = {}
    for name, array in state.items():
        tensor = torch.tensor(array, device=DEVICE)
        tensor = tensor.contiguous(memory_format=layout) if tensor.ndim == 5 else tensor
        weights[name] = tensor.requires_grad_(training and array.ndim > 0 and "running" not in name)
    return weights


def _wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def peer(
    subject: Subject,
    state: StateDict,
    training: bool,
    batch: dict[str, np.ndarray],
    dtype: str,
    variant: str,
) -> Work:
    """With fused attention and optimizers, and without drop-path or dropout, which cost time."""
    layout = torch.contiguous_format if variant == "eager" else torch.channels_last_3d
    weights = _peer_weights(state, training, layout)
    run = (
        torch.compile(subject.run_peer, dynamic=False)
        if variant == "compiled"
        else subject.run_peer
    )
    on_host = {
        k: torch.tensor(np.asarray(v))
        for k, v in (batch | {"target": subject.target(batch)}).items()
    }
    trained = [weight for weight in weights.values() if weight.requires_grad]
    optimizer = subject.peer_optimizer(trained) if training else None

    def work() -> None:
        inputs = {name: tensor.to(DEVICE) for name, tensor in on_host.items()}
        for name in inputs.keys() & {"rgb", "flow"}:
            inputs[name] = inputs[name].permute(0, 4, 1, 2, 3).contiguous(memory_format=layout)
        with (
            torch.set_grad_enabled(training),
            torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16"),
        ):
            result = run(weights, inputs, training)
        if optimizer:
            result.backward()
            torch.nn.utils.clip_grad_norm_(trained, subject.recipe.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        _wait()

    return work


def paper_clips(name: str) -> int:
    return 1 if DEVICE == "cpu" else SUBJECTS[name].paper_batch


def model_row(
    name: str, training: bool, large: bool, clips: int | None, dtype: str, peers: list[str]
) -> Row:
    """Large is the paper's crop. Its arithmetic has been counted, and the small one's has not."""
    subject, clips = SUBJECTS[name], clips or (paper_clips(name) if large else 3)
    spec, flops = subject.case.SPEC, clips * subject.flops * (3 if training else 1)
    if not large:
        spec = dataclasses.replace(
            spec, preprocessing=dataclasses.replace(spec.preprocessing, size=96)
        )
    batch = make_batch(spec, clips)
    work, memory = ours(subject, spec, training, batch, dtype)
    state = export_state_dict(spec, random_variables(spec))
    rivals = {variant: peer(subject, state, training, batch, dtype, variant) for variant in peers}
    label = f"batch {clips} at {spec.preprocessing.size} px"
    return Row(label, work, rivals, memory, flops if large else None)


def realizations_row(clips: int) -> Row:
    spec, rng = gaze_attention_case.SPEC, np.random.default_rng(0)
    module = build(spec).module
    features = rng.random((clips, 3, 7, 7, 1024), np.float32)
    gaze, labels = np.eye(49, dtype=np.float32)[rng.integers(49, size=(clips, 3))], np.arange(clips)

    def one_clip(head: Any, features: jax.Array, sample: jax.Array, label: jax.Array) -> jax.Array:
        def loss(z: jax.Array) -> jax.Array:
            logits: Any = module.apply({"params": {"head": head}}, features, z, method="classify")
            return -jax.nn.log_softmax(logits)[label]

        return realization_losses(loss, sample)

    score = jax.jit(jax.vmap(one_clip, (None, 0, 0, 0)))
    variables = random_variables(spec)
    arguments = jax.device_put((variables["params"]["head"], features, gaze, labels))
    state = export_state_dict(spec, variables)
    baseline = GazeAttention(_peer_weights(state, False, torch.contiguous_format))
    arrays = gaze.reshape(clips, 3, 7, 7), features.transpose(0, 4, 1, 2, 3), labels
    tensors = [torch.tensor(array, device=DEVICE).contiguous() for array in arrays]

    def theirs() -> None:
        baseline.realization_losses(*tensors)
        _wait()

    return Row(
        f"batch {clips}",
        lambda: score(*arguments),
        {"eager": theirs},
        lambda: peak_bytes(score, *arguments),
    )
