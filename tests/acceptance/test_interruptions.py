import importlib.util
import time

import numpy as np
import pytest
import simplejpeg
import tensorflow_datasets as tfds

import egojax as api
from egojax.data.dataset import Dataset
from egojax.weights.storage import saved_steps
from tests.acceptance.commands import egojax, kill_when
from tests.helpers import TINY, assert_same_weights, flags, log_of, losses_of

pytestmark = pytest.mark.acceptance


def test_a_large_dataset_is_built_through_a_kill_without_tensorflow(tmp_path):
    assert importlib.util.find_spec("tensorflow") is None
    egojax("synth", tmp_path / "raw", "--clips", 400)
    data = tmp_path / "data"
    prepare = ("prepare", "egtea", tmp_path / "raw", "--data-dir", data, "--jpeg-quality", 100)
    kill_when(lambda: len(list(data.glob("egtea/unfinished/*.json"))) >= 4, *prepare)
    kept = {path.with_suffix(".records").stat().st_ino for path in data.glob("*/unfinished/*.json")}
    _, seconds = egojax(*prepare)
    assert kept <= {path.stat().st_ino for path in data.glob("egtea/1.0.0/*record*")}

    builder = tfds.builder_from_directory(data / "egtea/1.0.0")
    size, records = builder.info.splits["frames"].num_bytes, builder.as_data_source("frames")
    print(f"{size / 2**20:.0f} MiB, {len(records)} frames; the rest took {seconds:.0f} s")
    assert size > 1000 * 2**20
    expected = [(c.name, i) for c in Dataset(data, "egtea").index.clips for i in range(c.length)]
    for record, (clip, frame) in zip(records, expected, strict=True):
        assert (record["video"].decode(), record["frame"]) == (clip, frame)
        assert simplejpeg.decode_jpeg(record["jpeg"]).shape == (480, 640, 3)


def test_a_run_killed_twenty_times_ends_as_an_unbroken_one(data_dir, tmp_path):
    validating = {"validation.share": 0.2, "validation.every": 30}
    settings = flags(TINY | validating | {"steps": 400, "checkpoint_every": 5})
    train = ("train", "demo", "--data-dir", data_dir, *settings, "--workdir")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    egojax(*train, whole)
    rng, inside_saves = np.random.default_rng(0), 0

    def moment(kind, delay):
        """After the start, after a further step, or after a further save has begun."""
        log, began = broken / "metrics.jsonl", time.time()
        after = max(saved_steps(broken), default=0) + 5 * rng.integers(1, 4)
        signs = [
            lambda: True,
            lambda: (
                log.exists()
                and log.stat().st_mtime > began
                and log.read_text().count("\n") >= after
            ),
            lambda: any(broken.glob(f"checkpoints/{after}.*-tmp*")),
        ]
        return lambda: signs[kind]() and not time.sleep(delay * (8, 0.5, 0.03)[kind])

    for kill, kind in enumerate(rng.permutation([0] * 3 + [1] * 8 + [2] * 9)):
        workers = f"--config.data.workers={kill % 3}"
        kill_when(moment(kind, rng.random()), *train, broken, workers)
        inside_saves += kind > 0 and any(broken.glob("checkpoints/*-tmp*"))
    print(f"{inside_saves} of 20 kills were inside saves; it had reached {saved_steps(broken)}")
    assert inside_saves >= 5
    egojax(*train, broken)
    assert losses_of(broken) == losses_of(whole)
    assert log_of(broken, "validation.jsonl") == log_of(whole, "validation.jsonl")
    for part in (".", "best"):
        assert_same_weights(api.load(whole / part), api.load(broken / part))
    assert sorted(path.name for path in broken.glob("checkpoints/*")) == ["390", "395", "400"]
