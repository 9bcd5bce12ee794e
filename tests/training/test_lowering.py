"""No accelerator is needed to turn a program into what its compiler takes."""

import jax
import pytest

from benchmarks.gpu_program import abstract_step
from egojax.ops import either
from egojax.tasks.build import DTYPES, build
from egojax.training.config import bundled_configs, load_config
from egojax.training.recipe import model_spec
from tests.helpers import in_acceptance, in_ci

IN_CI = {("glc_finetune", "bfloat16"), ("gaze_attention_egtea", "bfloat16")}
CASES = [
    (in_ci if (name, dtype) in IN_CI else in_acceptance)(name, dtype)
    for name in bundled_configs()
    for dtype in DTYPES
]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_training_and_inference_lower_for_tpu_and_cuda(name, dtype, monkeypatch):
    monkeypatch.setattr("egojax.training.step.either", lambda _, *rest: either("gpu", *rest))
    config = load_config(name)
    step, state, batch = abstract_step(name, dtype, 4, config.remat, jax.devices()[:2])
    task = build(model_spec(config), dtype)
    inference = task.predict, state.variables, task.abstract_batch()
    for function, arguments, clips in ((step, state, batch), inference):
        exported = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])(arguments, clips)
        program = exported.mlir_module()
        assert ("stablehlo.convolution" in program) == (not name.startswith(("live", "vjepa")))
        assert ("bf16" in program) == (dtype == "bfloat16")
        assert ("all_reduce" in program) == (arguments is state)
