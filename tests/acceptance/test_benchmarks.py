import json
import subprocess
import sys

import pytest

from tests.helpers import CHECKOUT

pytestmark = pytest.mark.acceptance
ABSENT = ["av", "cv2", "grain", "jaxtyping", "ml_collections", "orbax", "tensorflow_datasets"]


def test_model_rows_need_only_jax_flax_optax_and_pytorch(tmp_path):
    arguments = ["--rows", "gaze_attention.inference", "realizations", "--sizes", "small"]
    arguments += ["--peers", "eager", "--rounds", "1", "--json", str(tmp_path / "out.json")]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))\n"
        f"from benchmarks import accelerator, run; run.main({arguments})"
    )
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)
    results = json.loads((tmp_path / "out.json").read_text())["small"]
    assert list(results) == ["gaze_attention.inference", "realizations"]
    for row in results.values():
        assert row["ratio"] == row["seconds"]["eager"] / row["seconds"]["egojax"]
