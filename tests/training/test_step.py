import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from egojax.data.dataset import Dataset
from egojax.data.pipeline import Augmenter
from egojax.ops import outermost_jit
from egojax.system.devices import DEVICE_AXIS, replicate
from egojax.tasks.build import build
from egojax.tasks.task import Total
from egojax.training.optimizer import AdamW, Sgd
from egojax.training.recipe import model_spec
from egojax.training.step import State, make_train_step
from egojax.weights.patterns import matching
from tests.helpers import in_acceptance, in_ci, noise, tiny_action_config

BATCH = {
    "rgb": noise(8, 64, 64).reshape(4, 2, 64, 64, 3)
    // np.uint8([1, 2, 3, 4]).reshape(4, 1, 1, 1, 1),
    "gaze": np.random.default_rng(0).random((4, 2, 2), np.float32),
    "tracked": np.array([[1, 1], [0, 0], [1, 0], [1, 1]], bool),  # One device has no gaze at all.
}
# Its state is the last gradient.
RECORDER = optax.trace(decay=0)


def stepper(model, devices, dtype="float32", remat=False, accumulation=1, frozen=()):
    devices, task = jax.devices()[:devices], build(model.config, dtype, DEVICE_AXIS, remat)
    step = make_train_step(task, RECORDER, devices, accumulation, frozen)

    def run(number=0, batch=BATCH):
        wide = np.float64 if dtype == "float64" else np.float32
        variables = jax.tree.map(lambda leaf: np.array(leaf, wide), model.variables)
        before = replicate(
            State(np.int32(0), np.int32(number), variables, RECORDER.init(variables["params"])),
            devices,
        )
        after, metrics = step(before, batch)
        assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before.variables["params"]))
        gradient = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(after.optimizer)])
        return float(metrics["loss"]), gradient, jax.device_get(after.variables["batch_stats"])

    return run


@pytest.fixture(scope="module")
def on_one_device(model):
    return stepper(model, 1)


def test_four_devices_equal_one_with_drop_path_on(model, monkeypatch):
    """The classifier's gradient is a sum that cancels, and in float32 its error varies by CPU."""
    monkeypatch.setattr("egojax.tasks.build.DTYPES", ["float64"])
    with jax.enable_x64():
        on_one_device = stepper(model, 1, "float64")
        loss, gradient, statistics = on_one_device()
        other_draw = on_one_device(number=1)[1]
        spread_loss, spread_gradient, spread_statistics = stepper(model, 4, "float64")()
    assert spread_loss == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(
        spread_gradient, gradient, atol=1e-12 * np.abs(gradient).max(), rtol=0
    )
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), statistics, spread_statistics
    )
    assert np.abs(other_draw - gradient).max() > 1e-3 * np.abs(gradient).max()


def assert_same_step(first, second):
    assert first[0] == pytest.approx(second[0], rel=1e-5)
    np.testing.assert_allclose(first[1], second[1], atol=2e-5 * np.abs(first[1]).max(), rtol=0)


def action_batch(dataset):
    rng, spec = np.random.default_rng(0), model_spec(tiny_action_config())
    augmenter = Augmenter(dataset, spec.preprocessing, 1.0, False)
    examples = [augmenter(clip, rng) for clip in dataset.index.clips[:4]]
    batch = jax.tree.map(lambda *rows: np.stack(rows), *examples)
    batch["fixating"][1::2] = False
    return batch


@pytest.mark.parametrize("fixture", [in_ci("model"), in_acceptance("action_model")])
def test_accumulation_and_remat_give_the_whole_batchs_gradient(request, data_dir, fixture):
    """The second micro-batch has no gaze at all, and the first has it on some frames."""
    model, batch = request.getfixturevalue(fixture), action_batch(Dataset(data_dir, "egtea"))
    if fixture == "model":
        batch = BATCH | {"tracked": np.array([[1, 1], [0, 0], [1, 0], [0, 0]], bool)}
    frozen = matching("batch_stats/*", flatten_dict(model.variables, sep="/"), "frozen")
    whole = stepper(model, 1, frozen=frozen)(batch=batch)
    parts = stepper(model, 2, remat=True, accumulation=2, frozen=frozen)(batch=batch)
    assert_same_step(whole, parts)
    jax.tree.map(np.testing.assert_array_equal, parts[2], model.variables["batch_stats"])


@pytest.mark.acceptance
def test_micro_batches_are_the_same_on_any_number_of_devices(model):
    one, two = stepper(model, 1, accumulation=2)(), stepper(model, 2, remat=True, accumulation=2)()
    assert_same_step(one, two)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), one[2], two[2])


def test_a_step_that_is_not_finite_changes_nothing(model, on_one_device):
    loss, gradient, statistics = on_one_device(batch=BATCH | {"gaze": BATCH["gaze"] * np.nan})
    assert np.isnan(loss) and not gradient.any()
    jax.tree.map(np.testing.assert_array_equal, statistics, model.variables["batch_stats"])


def test_a_task_may_return_its_statistics_in_another_dtype():
    class Counting:
        jit = staticmethod(outermost_jit)

        def loss(self, variables, batch, clip_keys, step):
            count = (variables["batch_stats"]["count"] + 1).astype("bfloat16")
            return {"square": Total(variables["params"]["w"] ** 2, 1.0)}, {
                "batch_stats": {"count": count}
            }

    variables = {"params": {"w": np.float32(3)}, "batch_stats": {"count": np.float32(0)}}
    optimizer, devices = optax.sgd(0.25), jax.devices()[:1]
    state = State(np.int32(0), np.int32(0), variables, optimizer.init(variables["params"]))
    after, _ = make_train_step(Counting(), optimizer, devices)(replicate(state, devices), BATCH)
    assert after.variables == {"params": {"w": 1.5}, "batch_stats": {"count": 1}}
    assert after.variables["batch_stats"]["count"].dtype == np.float32


def test_untracked_frames_are_left_out(on_one_device):
    moved = np.where(BATCH["tracked"][..., None], BATCH["gaze"], np.float32(0.9))
    assert on_one_device(batch=BATCH | {"gaze": moved})[0] == on_one_device()[0]
    loss, gradient, _ = on_one_device(batch=BATCH | {"tracked": np.zeros((4, 2), bool)})
    assert loss == 0 and not gradient.any()


def test_untracked_frames_can_have_a_uniform_target(model):
    class Flat:
        def __call__(self, rgb): ...

        def apply(self, *args, **kwargs):
            return {"gaze_logits": np.zeros((4, 2, 16, 16))}, {}

    skipping, uniform = (
        type(model.task)(Flat(), model.task.preprocessing, setting).loss({}, BATCH, None, 0)[0][
            "gaze_kl"
        ]
        for setting in (False, True)
    )
    assert (skipping.weight, uniform.weight) == (5, 8)
    assert uniform.sum == pytest.approx(skipping.sum)  # A flat map is exactly right for the others.


def test_bfloat16_follows_float32(model, on_one_device):
    loss, gradient, _ = on_one_device()
    rough_loss, rough, _ = stepper(model, 1, "bfloat16")()
    assert rough.dtype == np.float32
    assert rough_loss == pytest.approx(loss, rel=0.01)
    assert rough @ gradient / np.linalg.norm(rough) / np.linalg.norm(gradient) > 0.99


def test_the_step_lowers_for_accelerators_with_their_own_operators(model):
    step = make_train_step(build(model.config, "bfloat16", DEVICE_AXIS), RECORDER)
    variables = jax.device_get(model.variables)
    state = State(
        np.int32(0), np.int32(0), variables, jax.device_get(RECORDER.init(variables["params"]))
    )
    for platform in ("tpu", "cuda"):
        program = jax.export.export(jax.jit(step), platforms=[platform])(state, BATCH).mlir_module()
        assert ("feature_group_count = 8" in program) == (platform == "tpu")
        assert "select_and_scatter" in program


def test_the_schedule_and_decay_are_the_papers():
    rates = [float(AdamW().schedule(250)(step)) for step in (0, 25, 50, 150, 250)]
    assert rates == pytest.approx([1e-6, 5.05e-5, 1e-4, 5.05e-5, 1e-6], rel=1e-4)
    optimizer = AdamW(least_learning_rate=1e-4).transformation(250)
    params = {"kernel": np.ones((1, 1), np.float32), "bias": np.ones(1, np.float32)}
    updates, _ = optimizer.update(
        jax.tree.map(np.zeros_like, params), optimizer.init(params), params
    )
    assert (updates["kernel"].item(), updates["bias"].item()) == pytest.approx((-0.05 * 1e-4, 0))


def test_sgd_is_the_papers():
    rates = [float(Sgd().schedule(18_000)(step)) for step in (0, 7_999, 8_000, 14_999, 15_000)]
    assert rates == pytest.approx([0.032, 0.032, 0.0032, 0.0032, 0.00032])
    optimizer, params = Sgd().transformation(100), np.float32([1000.0])
    first, state = optimizer.update(np.float32([50.0]), optimizer.init(params), params)
    second, _ = optimizer.update(np.float32([0.0]), state, params)
    assert first.item() == pytest.approx(-0.032 * (20 + 0.04))
    assert second.item() == pytest.approx(-0.032 * (0.9 * 20.04 + 0.04))
