import numpy as np

from egojax.data.dataset import Dataset
from egojax.data.examples import read_example
from egojax.data.synthetic.generating import plan_recordings
from egojax.data.synthetic.scene import FPS, as_fractions
from egojax.data.views import fixed_view
from tests.acceptance.commands import egojax


def prepare_hand_scenes(folder, misleading=0):
    """The data of the demo's gaze-attention model."""
    scenes = ("--clips", 500, "--height", 132, "--cue", "hand", "--misleading", misleading)
    egojax("synth", folder / "raw", *scenes)
    flow = ("--flow", "--flow-side", 24, "--flow-bound", 1)
    egojax("prepare", "egtea", folder / "raw", "--data-dir", folder / "data", *flow)
    return folder / "data"


def share_on_the_attended_plate(model, data_dir, map_of):
    """Of a 4 x 4 map's peaks, by the scenes themselves and not by gaze. Chance is a quarter."""
    dataset = Dataset(data_dir, "egtea")
    planned = plan_recordings(len(dataset.index.clips), 0)
    scenes, hits = {clip.name: clip.scene for clips in planned for clip in clips}, []
    for clip in dataset.clips("test_split1"):
        view, scene = fixed_view(clip.size, model.config.preprocessing), scenes[clip.name]
        length = model.config.preprocessing.frames
        for frames in np.arange(clip.length // length * length).reshape(-1, length):
            example = read_example(dataset, clip, frames, view, model.config.preprocessing)
            flow = (example["flow"] - 127.5) * example["flow_scale"][:, None, None]
            maps = np.reshape(map_of(example["rgb"][None], flow[None]), (length // 8, 16))
            for step, peak in zip(frames.reshape(-1, 8), maps.argmax(1), strict=True):
                centre = (np.array(divmod(peak, 4))[::-1] + 0.5) / 4
                plates = view.from_frame(as_fractions(scene.plates(step.mean() / FPS)))
                hits.append(np.hypot(*(plates - centre).T).argmin() == scene.attended)
    return np.mean(hits)
