"""Each CPU and GPU lowering against the plain operator, gradients included."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf

from egojax import ops
from egojax.ops import winograd

VOLUME, ODD = (2, 4, 8, 8, 5), (1, 3, 7, 10, 5)
KERNEL = (3, 3, 3, 5)
ONE = (1, 1, 1)


def centred(window, stride):
    return {"stride": stride, "padding": ops.centred_padding(window)}


def same(shape, window, stride):
    return {"stride": stride, "padding": ops.same_padding(shape[1:4], window, stride)}


def pools(shape):
    i3d = [((1, 3, 3), (1, 2, 2)), ((3, 3, 3), (2, 2, 2)), ((2, 2, 2), (2, 2, 2)), ((3, 3, 3), ONE)]
    settings = [{"window": window, **same(shape, window, stride)} for window, stride in i3d]
    return [*settings, {"window": (1, 3, 3), **centred((1, 3, 3), (1, 2, 2))}]


CASES = [
    *[
        (ops.depthwise_conv3d, [shape, KERNEL], {"stride": stride})
        for shape, stride in [
            (VOLUME, (1, 1, 1)),
            (VOLUME, (1, 2, 2)),
            (ODD, (1, 2, 2)),
            (ODD, (2, 3, 3)),
            (ODD, (1, 4, 8)),
        ]
    ],
    (ops.depthwise_conv3d_transpose, [VOLUME, KERNEL], {"stride": (1, 2, 2)}),
    (ops.depthwise_conv3d_transpose, [ODD, KERNEL], {"stride": (2, 1, 1)}),
    (ops.conv3d, [VOLUME, (3, 7, 7, 5, 4)], centred((3, 7, 7), (2, 4, 4))),
    (ops.conv3d, [ODD, (3, 3, 3, 5, 4)], centred((3, 3, 3), (1, 2, 2))),
    *[
        (ops.conv3d, [shape, (*window, 5, 4)], same(shape, window, stride))
        for shape in (VOLUME, ODD)
        for window, stride in [
            ((7, 7, 7), (2, 2, 2)),
            ((3, 3, 3), ONE),
            ((1, 3, 3), ONE),
            (ONE, ONE),
        ]
    ],
    # Large enough for Winograd's form: with whole tiles, and with a part of one on every axis.
    *[
        (ops.conv3d, [shape, (3, 3, 3, 64, 72)], centred((3, 3, 3), ONE))
        for shape in [(1, 6, 10, 10, 64), (2, 7, 9, 11, 64)]
    ],
    *[(ops.max_pool, [shape], settings) for shape in (VOLUME, ODD) for settings in pools(shape)],
    (ops.gelu, [(7, 9)], {}),
    (ops.layer_norm, [(2, 7, 9), (9,), (9,)], {"epsilon": 1e-5}),
    (ops.attention, [(2, 3, 9, 4), (2, 3, 5, 4), (2, 3, 5, 4), (9, 5)], {}),
]


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def value_and_gradients(function, arrays):
    def both(*arrays):
        with ops.backward_rules():
            value, pullback = jax.vjp(function, *arrays)
        cotangents = jax.tree.map(lambda part: normal(part.shape, 99).astype(part.dtype), value)
        return jax.tree.leaves((value, pullback(cotangents)))

    return jax.jit(both)(*arrays)


@pytest.mark.parametrize(("operator", "shapes", "settings"), CASES)
def test_cpu_lowering_equals_the_plain_one(operator, shapes, settings):
    arrays = [normal(shape, seed) for seed, shape in enumerate(shapes)]
    tuned = value_and_gradients(functools.partial(operator, **settings), arrays)
    plain = value_and_gradients(functools.partial(operator.plain, **settings), arrays)
    for ours, expected in zip(tuned, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize(
    ("operator", "shapes", "settings"),
    [
        *(case for case in CASES if case[0].cuda),
        (ops.attention, [(1, 2, 9, 4), (1, 2, 13, 4), (1, 2, 13, 4)], {"bias": None}),
        (ops.attention, [(1, 2, 8, 4)] * 3, {"bias": None}),
    ],
)
def test_gpu_lowering_equals_the_plain_one(operator, shapes, settings):
    arrays = [normal(shape, seed) for seed, shape in enumerate(shapes)]
    with ops.plain_operators():  # A GPU gets the plain form of any operator inside it.
        tuned = value_and_gradients(functools.partial(operator.cuda, **settings), arrays)
    plain = value_and_gradients(functools.partial(operator.plain, **settings), arrays)
    for ours, expected in zip(tuned, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("time", [1, 5, 9])
def test_winograd_in_slabs_is_exact_in_float64(time, monkeypatch):
    monkeypatch.setattr(winograd, "_SLAB_NUMBERS", 1)
    with jax.enable_x64():
        arrays = [normal(shape).astype(float) for shape in [(2, time, 3, 4, 5), (3, 3, 3, 5, 6)]]
        plain = functools.partial(ops.conv3d.plain, **centred((3, 3, 3), ONE))
        results = (value_and_gradients(form, arrays) for form in (winograd.convolve, plain))
        for ours, expected in zip(*results, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("flag", [True, False])
def test_either_keeps_nothing_of_the_other_branch(platform, flag):
    result = ops.either(platform, flag, lambda: {"x": jnp.nan}, lambda: {"x": 2.0})
    np.testing.assert_equal(float(result["x"]), np.nan if flag else 2)


@pytest.mark.parametrize("settings", pools(VOLUME))
def test_max_pool_gives_a_tie_to_the_first_cell(settings):
    coarse = [np.round(normal(VOLUME))]
    _, tuned = value_and_gradients(functools.partial(ops.max_pool, **settings), coarse)
    _, plain = value_and_gradients(functools.partial(ops.max_pool.plain, **settings), coarse)
    np.testing.assert_allclose(tuned, plain, atol=1e-6)


def test_the_rule_for_attention_weights_equals_autodiff():
    arrays = [normal(shape, i) for i, shape in enumerate([(2, 3, 9, 4), (2, 3, 5, 4), (9, 5)])]
    forms = ops.narrow_attention_weights, ops.attention_weights
    for ours, expected in zip(*(value_and_gradients(f, arrays) for f in forms), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


def test_attention_over_many_tokens_goes_head_by_head():
    arrays = [normal((2, 2, tokens, 4), seed) for seed, tokens in enumerate((1030, 1024, 1024))]
    bias = normal((1030, 1024))
    expected = ops.attention.plain(*arrays, bias)
    np.testing.assert_allclose(ops.attention(*arrays, bias), expected, atol=1e-5)


def test_gelu_is_the_exact_one():
    x = np.linspace(-6, 6, 101)
    np.testing.assert_allclose(ops.gelu(jnp.asarray(x)), x * (1 + erf(x / 2**0.5)) / 2, atol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 9, 10, 16])
@pytest.mark.parametrize("step", [4, 8])
def test_dropping_unread_cells_changes_nothing(size, step):
    x, kernel, stride = normal((1, 2, size, 8, 5)), normal(KERNEL), (1, step, step)
    kept, new_stride = ops.keep_pooled_cells(jnp.asarray(x), stride)
    # Adding 1 stands for a projection's bias, which must not reach the padding.
    expected = ops.depthwise_conv3d.plain(x + 1, kernel, stride)
    result = ops.depthwise_conv3d.plain(kept + 1, kernel, new_stride)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    assert kept.size < x.size


@pytest.mark.parametrize("scale", [(1, 2, 2), (2, 1, 1)])
def test_upsampling_equals_jax_image(scale):
    shape = (ODD[0], *np.multiply(ODD[1:4], scale), ODD[4])
    ours = value_and_gradients(lambda x: ops.upsample_linear(x, scale=scale), [normal(ODD)])
    expected = value_and_gradients(lambda x: jax.image.resize(x, shape, "linear"), [normal(ODD)])
    for a, b in zip(ours, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_recomputing_saves_memory_on_the_cpu():
    def scratch(wrap):
        def loss(kernels, x):
            for kernel in kernels:
                x = wrap(lambda kernel, x: x + jnp.tanh(jnp.tanh(x @ kernel) @ kernel.T))(kernel, x)
            return x.sum()

        step = ops.outermost_jit(jax.grad(loss), "cpu")
        compiled = step.lower([np.ones((8, 64), "f")] * 12, np.ones((4096, 8), "f")).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(jax.checkpoint) < 0.5 * scratch(lambda block: block)
