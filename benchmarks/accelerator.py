"""Everything to check on a GPU: parity, a bfloat16 training step, then the benchmark.

Run `python -m benchmarks.accelerator` in the checkout. It needs only JAX, Flax, Optax and
PyTorch. Its arguments go to `benchmarks.glc`.
"""

from __future__ import annotations

import sys

import jax
import numpy as np

from benchmarks import glc
from tests.parity import glc_case


def main() -> None:
    with jax.default_matmul_precision("highest"):
        variables = glc_case.imported_variables()
        errors = glc_case.inference_errors(variables) | glc_case.training_errors(variables)
    failed = [name for name, error in errors.items() if not error < glc_case.tolerance(name)]
    for name in dict.fromkeys([*failed, "logits", "train_loss", "grad_norms", "grad_probes"]):
        print(f"parity {name}: {errors[name]:.1e} (limit {glc_case.tolerance(name):.0e})")

    train, _ = glc.ours("training", glc.make_batch(2), "bfloat16")
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(train()))
    print(f"bfloat16 step: {'finite' if finite else 'NOT finite'}", flush=True)
    del train, variables

    glc.main(sys.argv[1:])
    sys.exit(1 if failed or not finite else 0)


if __name__ == "__main__":
    main()
