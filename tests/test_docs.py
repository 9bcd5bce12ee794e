"""Runs every snippet of the extending page in order, with a tiny DINOv2 in the real one's place."""

import re
import shlex
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from egojax.configs import live_gaze_finetune
from ml_collections import ConfigDict

import egojax
from egojax.cli import main
from egojax.evaluation import evaluators
from tests.helpers import CHECKOUT
from tests.hub import write_tiny_dinov2
from tests.scenes import TINY_LIVE

PAGE = (CHECKOUT / "docs/extending.md").read_text()


def test_the_example_file_is_the_pages():
    first = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    assert (CHECKOUT / "examples/own_head.py").read_text().endswith(first)


@pytest.mark.slow
def test_the_extending_page(hub, recording, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    raw = shutil.copytree(recording.parent, tmp_path / "raw")
    rows = "".join(f"dots,{2 * i},{2 * i + 2},{'ab'[i % 2]}\n" for i in range(10))
    (raw / "segments.csv").write_text(f"recording,start,end,action\n{rows}")
    egojax.prepare("recordings", raw, data_dir="data")
    theirs = {"proj.weight": np.eye(8, 3, dtype="f"), "proj.bias": np.zeros(8, "f")}
    safetensors.numpy.save_file(theirs, "colours.safetensors")
    brief = egojax.load_config("live_gaze_finetune", TINY_LIVE | {"validation.every": 999})
    monkeypatch.setattr(live_gaze_finetune, "get_config", lambda: egojax.load_config(brief))
    monkeypatch.setitem(evaluators._EVALUATORS, "spread", evaluators.Evaluator("nothing", dict))

    blocks = re.findall(r"(.*)\n\n```(\w+)\n((?s:.*?))```", PAGE)
    assert len(blocks) == PAGE.count("```") // 2
    for before, language, code in blocks:
        if language == "sh":
            assert not any(main(shlex.split(line)[1:]) for line in code.splitlines())
        elif name := re.search(r"Save this as `(\S+)`", before):
            (tmp_path / name[1]).write_text(code)
        else:
            exec(code, {"__name__": "snippet"})
    assert "{'mean': " in capfd.readouterr().out and (tmp_path / "own/stablehlo").is_dir()
    assert {"top1", "full", "gaze_accuracy"} <= egojax.evaluate("runs/both", data_dir="data").keys()
    colours = egojax.load("runs/colours")
    embedding = colours.variables["params"]["encoder"]["embed"]["kernel"]
    np.testing.assert_array_equal(embedding, np.eye(3, 8))
    assert colours.config.preprocessing.pixel_deviation == 0.25
    assert egojax.evaluate(colours, data_dir="data")["full"]["below_prior"]["median"] > 0.5

    source = write_tiny_dinov2(tmp_path / "small", width=384, depth=12, side=37)
    config = egojax.load_config(brief, {"architecture": "mine", "steps": 1, "inherit": ""})
    config.model, config.input.size, config.data.window_step = ConfigDict(), 14, 0
    config.validation.share, config.threshold_clips = 0.0, 1
    mine = egojax.train(config, data_dir="data", workdir="runs/mine", init=source)
    encoders = (model.variables["params"]["encoder"] for model in (mine, egojax.load(source)))
    jax.tree.map(np.testing.assert_array_equal, *encoders)
