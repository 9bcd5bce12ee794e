"""The joint model beside those that do half of its work, and Grad-CAM++, on generated video."""

import jax
import pytest

import egojax
from egojax.analysis.explaining import explain_batch
from tests.acceptance.commands import train_and_score
from tests.acceptance.scenes import prepare_hand_scenes, share_on_the_attended_plate
from tests.helpers import CHECKOUT

pytestmark = pytest.mark.acceptance
SMALL = {
    **{"model.width": 16, "model.depths": (1, 1, 1, 1), "model.key_stride": 4},
    **{"model.drop_path": 0, "model.correlation_drop_path": 0},
    **{"input.frames": 4, "input.frame_stride": 2, "input.size": 96},
    **{"optimizer.learning_rate": 1e-3, "optimizer.warmup_share": 0.05},
    **{"batch_size": 8, "steps": 2400},
}
# The paper's augmentation would crop the hand away, and is meant for runs a hundred times as long.
MILD = {"least_area": 0.6, "operations": 0, "erasing": 0, "mixup": 0, "cutmix": 0}
# At GLC's 1e-3, both of these learn far more slowly.
JOINT = {"model.dropout": 0, "threshold_clips": 64, "optimizer.learning_rate": 4e-4, "steps": 4000}
VARIANT = {
    **{"model.dropout": 0, "input.short_side": 96, "batch_size": 4},  # 8 samples.
    **{f"augmentation.{name}": value for name, value in MILD.items()},
    **{"optimizer.learning_rate": 3e-4, "steps": 2000},
    "new": "params/decoder/*,params/encoder/class_*,params/head/*",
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
        ("joint",): ("joint_egtea", SMALL | JOINT, hand_data),
        ("glc",): ("glc_egtea", SMALL | {"threshold_clips": 64}, hand_data),
    }
    joint, glc = train_and_score(tmp_path, runs).values()
    assert joint["top1"] >= 0.75 and joint["verb"] >= 0.95
    assert joint["full"]["f1"] >= glc["full"]["f1"] - 0.06 > 0.8

    settings = SMALL | VARIANT | {"pretrained": tmp_path / "joint"}
    run = {("variant",): ("glc_action_egtea", settings, hand_data)}
    assert train_and_score(tmp_path, run)["variant",]["top1"] >= 0.7
