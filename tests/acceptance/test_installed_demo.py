import os
import subprocess
import sys

import pytest

from egojax import load
from tests.acceptance.commands import egojax, scores_of, train_and_score
from tests.acceptance.scenes import prepare_hand_scenes, share_on_the_attended_plate
from tests.helpers import CHECKOUT

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_outside_the_checkout(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, package = [tmp_path / "venv/bin/pip", "--quiet"], f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, package], check=True)
        package = next(tmp_path.glob("egojax-*.whl"))
    subprocess.run([*pip, "install", package], check=True)

    nothing_compiled = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled")}
    program = tmp_path / "venv/bin/egojax"
    out, seconds = egojax("demo", program=program, cwd=tmp_path, env=nothing_compiled)
    print(f"{out}\nThe demo took {seconds:.0f} s")
    assert len(list(tmp_path.glob("egojax-demo/*/predictions/*/overlay.mp4"))) == 2
    gaze, actions = (tmp_path / "egojax-demo" / name for name in ("glc", "gaze_attention"))
    scores = scores_of(gaze / "run", gaze / "data")
    for protocol in ("paper", "full"):
        assert scores[protocol]["f1"] >= 2 * scores["centre_prior"][protocol]["f1"]
    assert scores_of(actions / "run", actions / "data")["top1"] >= 4 / 9
    model = load(actions / "run")
    share = share_on_the_attended_plate(
        model, actions / "data", lambda *clip: model(*clip)["gaze_logits"]
    )
    print(f"The latent's cell is nearest to the attended plate in {share:.1%} of steps")
    assert share >= 0.7


def test_bfloat16_reaches_the_demo_scores_of_float32(tmp_path):
    scores = {}
    for dtype in ("float32", "bfloat16"):
        egojax("demo", "--only=glc", "--out", tmp_path / dtype, f"--config.dtype={dtype}")
        scores[dtype] = scores_of(tmp_path / dtype / "glc/run", tmp_path / dtype / "glc/data")
        print(dtype, scores[dtype]["full"]["f1"], flush=True)
    assert scores["bfloat16"]["full"]["f1"] >= scores["float32"]["full"]["f1"] - 0.05


def test_bfloat16_reaches_the_top1_of_float32(tmp_path):
    """The demo's 800 steps would leave too much to the seed."""
    data = prepare_hand_scenes(tmp_path)
    runs = {
        (dtype,): ("demo_gaze_attention", {"steps": 2400, "dtype": dtype}, data)
        for dtype in ("float32", "bfloat16")
    }
    wide, narrow = (scores["top1"] for scores in train_and_score(tmp_path, runs).values())
    assert narrow >= max(wide - 0.05, 0.9)
