"""Everything to check on a GPU: parity, a bfloat16 training step, TV-L1, choices and the benchmark.

Run `python -m benchmarks.accelerator` in the checkout. It needs only JAX, Flax, Optax and
PyTorch. Its arguments go to `python -m benchmarks`.
"""

from __future__ import annotations

import importlib.util
import sys

import jax
import numpy as np

from benchmarks import encoders, live_step, models, run
from benchmarks.batches import make_batch, random_variables
from benchmarks.choices import ALTERNATIVES, time_choices
from benchmarks.timing import alternate
from egojax import ops
from egojax.tasks.build import build


def check(name: str, subject: models.Subject) -> bool:
    case = subject.case
    with jax.default_matmul_precision("highest"):
        variables = case.imported_variables()
        errors = case.inference_errors(variables) | case.training_errors(variables)
    failed = [entry for entry, error in errors.items() if not error < case.tolerance(entry)]
    for entry, error in errors.items():
        if entry in failed or "/" not in entry:
            print(f"{name} {entry}: {error:.1e} (limit {case.tolerance(entry):.0e})")
    train, _ = models.ours(subject, case.SPEC, True, make_batch(case.SPEC, 2), "bfloat16")
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(train()))
    print(f"{name} bfloat16 step: {'finite' if finite else 'NOT finite'}", flush=True)
    return finite and not failed


def check_dinov2() -> bool:
    """Against this machine's CPU, which the tests hold to `transformers`, with random weights."""
    spec = encoders.dinov2_spec()
    variables, batch = jax.device_get(random_variables(spec)), make_batch(spec, 2)
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(build(spec).predict)(variables, batch)["features"]
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(jax.jit(build(spec).predict)(variables, batch)["features"])
    error = np.abs(np.asarray(ours) - expected).max() / np.abs(expected).max()
    live = live_step.live_spec(large=True)
    train, _ = models.ours(models.SUBJECTS["glc"], live, True, make_batch(live, 2), "bfloat16")
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(train()))
    print(f"dinov2: {error:.1e} (limit 1e-05); bfloat16 step finite: {finite}", flush=True)
    return bool(finite and error < 1e-5)


def check_flow() -> bool:
    """On shifted textures, and without its peer: such a machine may have no video or OpenCV."""
    count = 2 if models.DEVICE == "cpu" else 24
    coarse = np.random.default_rng(0).uniform(0, 255, (count, 32, 43))
    texture = np.asarray(jax.image.resize(coarse, (count, 256, 342), "linear"), np.uint8)
    pairs = np.stack([texture[..., 2:], texture[..., :-2]], 1)
    error = np.median(np.abs(ops.tv_l1(pairs) - np.array([2, 0])))
    rate = count / np.median(alternate({"flow": lambda: ops.tv_l1(pairs)}, 5)["flow"])
    print(f"TV-L1 at 340 x 256: {rate:.0f} pairs a second, off by {error:.3f} px", flush=True)
    return bool(error < 0.05)


def main() -> None:
    passed = [check(name, subject) for name, subject in models.SUBJECTS.items()]
    passed += [check_dinov2(), check_flow()]
    if models.DEVICE == "cuda":
        time_choices("glc", models.SUBJECTS["glc"].case.SPEC, 16, list(ALTERNATIVES))
        attention = [name for name in ALTERNATIVES if name == "default" or "attention" in name]
        time_choices("vjepa2", encoders.vjepa2_spec(), 2, attention)
    rows = [
        *run.DEVICE_ROWS,
        *(["dinov2", "vjepa2", "live"] if importlib.util.find_spec("transformers") else []),
    ]
    run.main(["--rows", *rows, "--sizes", "large", *sys.argv[1:]])
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
