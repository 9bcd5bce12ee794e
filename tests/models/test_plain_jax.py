"""Every kind of model under JAX's own transformations, and as its compilers get it."""

import re

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError, estimators, ops
from egojax.inference.programs import example_clip, serve_clips
from egojax.tasks.build import build
from egojax.training.recipe import model_spec
from tests.helpers import in_acceptance, in_ci, tiny_action_config, tiny_config
from tests.scenes import random_causal_model

VJEPA = {f"model.encoder.{k}": v for k, v in {"width": 32, "depth": 1, "heads": 2}.items()}
VJEPA |= {"model.encoder.hidden": 8, "input.size": 32, "input.frames": 2}
SPECS = {
    "glc": lambda: model_spec(tiny_config()),
    "gaze_attention": lambda: model_spec(tiny_action_config()),
    "live_gaze": lambda: random_causal_model().config,
    "vjepa": lambda: model_spec(egojax.load_config("vjepa_action_finetune", VJEPA)),
}


def random_like(tree, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: spread * rng.standard_normal(leaf.shape, np.float32), tree)


def random_model(name):
    spec = SPECS[name]()
    variables = random_like(build(spec).variable_shapes(), 0, 0.2)
    others = {kind: jax.tree.map(lambda x: 1 + x**2, tree) for kind, tree in variables.items()}
    return egojax.Model(spec, others | {"params": variables["params"]})


def inner(first, second):
    return sum(jax.tree.leaves(jax.tree.map(lambda a, b: np.sum(np.float64(a) * b), first, second)))


@pytest.mark.parametrize(
    "name", ["vjepa", in_ci("glc"), in_ci("live_gaze"), in_acceptance("gaze_attention")]
)
def test_forward_mode_agrees_with_trainings_backward_rules(name):
    model = random_model(name)
    inputs, params = model.task.inputs(example_clip(model.task)), model.variables["params"]

    def logits(params):
        outputs = model.module.apply(model.variables | {"params": params}, **inputs)
        return {k: v for k, v in outputs.items() if k.endswith("logits")}

    direction, weights = random_like(params, 1), random_like(jax.eval_shape(logits, params), 2)
    _, change = jax.jit(lambda p, d: jax.jvp(logits, (p,), (d,)))(params, direction)
    ruled = ops.backward_rules()(logits)
    (gradient,) = jax.jit(lambda p, w: jax.vjp(ruled, p)[1](w))(params, weights)
    assert inner(change, weights) == pytest.approx(inner(gradient, direction), rel=1e-3)


def test_the_hessian_equals_reverse_mode_twice():
    model = random_model("vjepa")
    rgb = model.task.inputs(example_clip(model.task))["rgb"]

    def logit(tint):
        return model.module.apply(model.variables, rgb + tint)["class_logits"][0, 0]

    forward, reverse = (
        jax.jit(twice)(np.zeros(3, "f"))
        for twice in (jax.hessian(logit), jax.jacrev(jax.grad(logit)))
    )
    assert np.abs(reverse).max() > 0
    np.testing.assert_allclose(forward, reverse, atol=1e-4 * np.abs(reverse).max())


def test_the_module_refuses_raw_pixels():
    model = random_model("vjepa")
    with pytest.raises(UserError, match="rgb is uint8"):
        model.module.apply(model.variables, example_clip(model.task)["rgb"])


def assert_full_precision(program):
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products and all(line.count("HIGHEST") == 2 for line in products)


@pytest.mark.parametrize("name", ["vjepa", "live_gaze", in_ci("glc"), in_ci("gaze_attention")])
def test_float32_stays_float32_on_accelerators(name):
    model = random_model(name)
    task, clip = model.task, example_clip(model.task)
    programs = [(jax.jit(lambda *given: serve_clips(task, *given)), clip)]
    if task.is_live:
        programs.append((model.advance, model.empty_state(), {"rgb": clip["rgb"][:, :1]}, 0.1))
    for program, *arguments in programs:
        exported = jax.export.export(program, platforms=["cuda", "tpu"])
        assert_full_precision(exported(model.variables, *arguments).mlir_module())


def test_estimators_are_compared_in_float32(monkeypatch):
    programs, compile_it = [], jax.stages.Lowered.compile

    def noting(lowered):
        programs.append(lowered.as_text())
        return compile_it(lowered)

    monkeypatch.setattr(jax.stages.Lowered, "compile", noting)
    mixing = np.float32([[1, 2], [3, 5]])
    estimators.compare(lambda z: (z @ mixing).sum(), mixing, estimators=["direct"], samples=10)
    assert_full_precision("".join(programs))
