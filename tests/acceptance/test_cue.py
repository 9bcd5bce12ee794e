"""A model that cannot read the cue can do no better than to mark every plate."""

import numpy as np
import pytest

from egojax.data.dataset import Dataset
from egojax.data.synthetic.generating import plan_recordings
from egojax.data.synthetic.scene import FPS, as_fractions
from egojax.data.views import fixed_view
from egojax.evaluation.gaze_metrics import GazeScores
from egojax.evaluation.protocols import FullProtocol
from egojax.inference.windows import cut_windows, heatmap_per_frame
from egojax.tasks.heatmaps import gaze_target
from egojax.training.config import load_config
from egojax.training.recipe import model_spec
from tests.acceptance.commands import egojax, scores_of

pytestmark = pytest.mark.acceptance
CLIPS = 1000


def oracle_f1(data_dir):
    """It knows where every plate is in every frame, and gets its best threshold."""
    dataset = Dataset(data_dir, "egtea")
    preprocessing = model_spec(load_config("demo")).preprocessing
    scenes = {clip.name: clip.scene for clips in plan_recordings(CLIPS, 0) for clip in clips}
    paper, full = GazeScores(), FullProtocol()
    for clip in dataset.clips("test_split1"):
        view, scene = fixed_view(clip.size, preprocessing), scenes[clip.name]

        def mark_all(time, view=view, scene=scene):
            plates = view.from_frame(as_fractions(scene.plates(time)))
            # Squaring narrows the marks, so that the metric's thresholds can fit them exactly.
            return np.asarray(gaze_target(plates, 64)).max(0) ** 2

        times, track = np.arange(clip.length) / FPS, dataset.gaze(clip)
        windows = list(cut_windows(zip(times, times, strict=True), mark_all, preprocessing))
        for frame, marks in zip(windows[0].frames, windows[0].pictures, strict=True):
            if track.scored[frame]:
                paper.add(marks, np.clip(view.from_frame(track.position[frame]), 0, 1))
        for i, (time, marks) in enumerate(heatmap_per_frame((w, w.pictures) for w in windows)):
            if track.scored[i] and track.in_frame[i]:
                full.add(clip.name, time, marks, track.position[i], view, None)
    return {"paper": paper.result(paper="glc")["f1"], "full": full.overlaps.result()["f1"]}


def test_a_longer_run_beats_the_oracle(tmp_path):
    longer = ("--only", "glc", "--clips", CLIPS, "--config.steps=3000")
    _, seconds = egojax("demo", "--out", tmp_path, *longer)
    data = tmp_path / "glc/data"
    scores, oracle = scores_of(tmp_path / "glc/run", data), oracle_f1(data)
    for protocol in ("paper", "full"):
        f1, prior = scores[protocol]["f1"], scores["centre_prior"][protocol]["f1"]
        print(f"{protocol}: F1 {f1:.3f}, oracle {oracle[protocol]:.3f}, centre prior {prior:.3f}")
        assert f1 > oracle[protocol] > 2 * prior
    print(f"The run took {seconds:.0f} s")
