"""Estimators on the authors' trained attention head, with its 3 x 7 x 7 latent."""

import time

import jax
import numpy as np
import pytest

from egojax import estimators
from egojax.tasks.build import build
from egojax.weights.fitting import import_state_dicts
from egojax.weights.torch_files import read_weight_file
from tests.parity.gaze_attention_case import SPEC, released_files

pytestmark = pytest.mark.acceptance
RNG = np.random.default_rng(0)
# The backbone's trained weights are not to be had, so its features are random.
FEATURES, LOGITS = RNG.random((3, 7, 7, 1024), "f"), RNG.normal(size=(3, 49)).astype("f")
TASK = build(SPEC)


@pytest.fixture(scope="module")
def head(real_data):
    files = released_files() | {
        "attn": read_weight_file(real_data / "weights/i3d_iga_best1_attn.pt").state
    }
    variables = import_state_dicts(list(files.items()), SPEC).variables
    return {"params": {"head": variables["params"]["head"]}}


def loss_of(head, features=FEATURES):
    return lambda z: TASK.loss_at(head, features, 17, z)


def test_exact_fits_in_little_memory_with_every_gradient(head):
    def expected(logits, head, features):
        return estimators.exact(loss_of(head, features), logits)

    program = jax.jit(jax.grad(expected, (0, 1, 2))).lower(LOGITS, head, FEATURES).compile()
    scratch = program.memory_analysis().temp_size_in_bytes
    print(f"exact needs {scratch / 1e6:.0f} MB")
    assert scratch < 1e9 and np.isfinite(program(LOGITS, head, FEATURES)[0]).all()


def test_every_estimator(head):
    start = time.perf_counter()
    table = estimators.compare(loss_of(head), LOGITS, epsilon=10.0)
    print(f"\n{table}\nThe comparison took {time.perf_counter() - start:.0f} s")
    for name in ("local_expectation", "reinforce"):
        assert abs(table[name].squared_bias.value) < 4 * table[name].squared_bias.standard_error


def test_local_expectation_beats_direct_a_hundredfold_along_its_schedule(head):
    both, epsilons = ["direct", "local_expectation"], [1000, 300, 100, 30, 10, 3, 1, 0.3, 0.1]
    options = {"over": "epsilon", "values": epsilons, "samples": 10_000}
    for epsilon, table in estimators.sweep(loss_of(head), LOGITS, None, both, **options).items():
        direct, local = (table[name] for name in both)
        print(f"{epsilon}: {direct.squared_error}, {direct.nonzero:.2%}; {local.squared_error}")
        assert 100 * local.squared_error.value <= direct.squared_error.value
