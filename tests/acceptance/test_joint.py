"""The joint model beside those that do half of its work, and Grad-CAM++, on generated video."""

import jax
import numpy as np
import pytest

import egojax
from egojax.analysis.explaining import explain_batch
from egojax.evaluation.folds import headline
from tests.acceptance.commands import train_and_score
from tests.acceptance.scenes import prepare_hand_scenes, share_on_the_attended_plate
from tests.helpers import CHECKOUT

pytestmark = pytest.mark.acceptance
SEEDS, STEPS = (0, 1, 2), 2400  # From random weights, no action is learnt in the first 1,000.
SMALL = {
    **{"model.width": 16, "model.depths": (1, 1, 1, 1), "model.key_stride": 4},
    **{"model.drop_path": 0, "model.correlation_drop_path": 0},
    **{"input.frames": 4, "input.frame_stride": 2, "input.size": 96},
    **{"optimizer.learning_rate": 1e-3, "optimizer.warmup_share": 0.05},
    **{"batch_size": 8, "steps": STEPS},
}
# The paper's augmentation would crop the hand away, and is meant for runs a hundred times as long.
MILD = {"least_area": 0.6, "operations": 0, "erasing": 0, "mixup": 0, "cutmix": 0}
MODELS = {
    "joint_egtea": {"model.dropout": 0, "threshold_clips": 64},
    "glc_egtea": {"threshold_clips": 64},
    "glc_action_egtea": {
        **{"model.dropout": 0, "input.short_side": 96, "batch_size": 4},  # 8 samples.
        **{f"augmentation.{name}": value for name, value in MILD.items()},
    },
}


@pytest.fixture(scope="module")
def hand_data(tmp_path_factory):
    return prepare_hand_scenes(tmp_path_factory.mktemp("hand"))


def test_grad_cam_falls_on_the_attended_plate(hand_data):
    model = egojax.load(CHECKOUT / "notebooks/models/gaze_attention")

    @jax.jit
    def grad_cam(rgb, flow):
        return explain_batch(model.task, model.variables, {"rgb": rgb, "flow": flow})[1]["grad_cam"]

    share = share_on_the_attended_plate(model, hand_data, grad_cam)
    print(f"Grad-CAM++ peaks nearest to the attended plate in {share:.1%} of steps")
    assert share >= 0.7


def test_one_model_for_both_answers(hand_data, tmp_path):
    runs = {
        (name, seed): (name, SMALL | settings | {"seed": seed}, hand_data)
        for seed in SEEDS
        for name, settings in MODELS.items()
    }
    for seed in SEEDS:
        settings = {"steps": STEPS, "seed": seed}
        runs["demo_gaze_attention", seed] = "demo_gaze_attention", settings, hand_data
    scores = train_and_score(tmp_path, runs)
    for name in (*MODELS, "demo_gaze_attention"):
        for metric in headline(scores[name, 0]):
            values = [headline(scores[name, seed])[metric] for seed in SEEDS]
            print(f"{name} {metric}: {np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}")
    for joint in (scores["joint_egtea", seed] for seed in SEEDS):
        assert joint["full"]["f1"] > joint["centre_prior"]["full"]["f1"] and joint["top1"] > 2 / 9
