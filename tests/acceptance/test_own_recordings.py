import time

import numpy as np
import pytest

import egojax as api
from benchmarks.commands import start
from egojax.data.text import read_bytes
from tests.acceptance.commands import egojax
from tests.helpers import CHECKOUT, NEON_VIDEO, encode, flags, noise

pytestmark = pytest.mark.acceptance
SMALL_GLC = CHECKOUT / "notebooks/models/glc"
OVERFIT = {
    **{"steps": 1000, "optimizer.learning_rate": 1e-3, "input.frame_stride": 1, "remat": False},
    **{"augmentation.most_zoom": 1, "augmentation.flip": False},
}


def test_a_small_model_learns_where_the_neons_wearer_looked(real_data, tmp_path):
    data, run, video = tmp_path / "data", tmp_path / "run", real_data / NEON_VIDEO
    gaze = real_data / "neon/gaze_200hz.raw"
    egojax("gaze", gaze, "--video", video, "--overlay", tmp_path / "recorded.mp4")
    (tmp_path / "splits.csv").write_text("recording,split\nneon,train\n")
    options = ("--data-dir", data, "--short-side", 240, "--splits", tmp_path / "splits.csv")
    print(egojax("prepare", "recordings", video.parent, *options)[0])
    print(egojax("inspect", "recordings", "--data-dir", data, "--out", tmp_path / "sheet.png")[0])
    settings = flags(OVERFIT)
    egojax(
        "train",
        "glc_finetune",
        "--data-dir",
        data,
        "--workdir",
        run,
        "--init",
        SMALL_GLC,
        *settings,
    )
    printed = egojax("eval", run, "--data-dir", data)[0]
    assert "Not a test" in printed
    distances = []
    for name, model in (("before", SMALL_GLC), ("after", run)):
        printed += egojax("predict", model, video, "--gaze", gaze, "--out", tmp_path / name)[0]
        # `predict` scores no frame that the model was trained on.
        table = np.genfromtxt(next(tmp_path.glob(f"{name}/*/gaze.csv")), delimiter=",", names=True)
        misses = np.hypot(table["x"] - table["recorded_x"], table["y"] - table["recorded_y"])
        distances.append(np.nanmedian(misses))
    print(printed, distances)
    assert distances[1] < 40 < 100 < distances[0]  # Of 1600 pixels.


@pytest.mark.parametrize(
    "name",
    [
        "exports/pupil_neon_csv/gaze.csv",
        "exports/pupil_core/gaze_positions.csv",
        "exports/tobii_glasses2/livedata.json.gz",
        "exports/tobii_glasses3/gazedata.gz",
        "ego4d/gaze/sample.csv",
        "egtea/gaze_data/gaze_data/P10-R02-TurkeySandwich.txt",
    ],
)
def test_an_hour_at_200_hz(real_data, tmp_path, name):
    """The real rows, over and over. It prints the time, which docs quote."""
    lines = read_bytes(real_data / name).splitlines(keepends=True)
    start = {"txt": 34, "csv": 1}.get(name.rsplit(".", 1)[1], 0)
    rows = [
        line for line in lines[start:] if b'"ts"' not in line or b'"gp"' in line or b'"vts"' in line
    ]
    (tmp_path / "gaze").write_bytes(b"".join(lines[:start] + rows * (720_000 // len(rows))))
    options = (
        {"size": (1600, 1200), "start": rows[0].split(b",")[1].decode()} if "neon" in name else {}
    )
    began = time.perf_counter()
    track = api.read_gaze(tmp_path / "gaze", fps=24, **options)
    print(f"{name}: {time.perf_counter() - began:.2f} s")
    assert track.types() == api.read_gaze(real_data / name, fps=24, **options).types()


def test_ten_times_the_length_takes_the_same_memory(tmp_path):
    peaks = {"prepare": [], "predict": []}
    for seconds in (1, 60, 600):  # The first fills the compilation cache.
        (raw := tmp_path / f"raw{seconds}").mkdir()
        images = list(noise(25, 30, 40).repeat(8, 1).repeat(8, 2) // 8) * seconds
        video, times = encode(raw / "a.mp4", images, codec="mpeg4"), np.arange(200 * seconds) / 200
        np.savetxt(
            raw / "a.csv",
            np.c_[times, times * 0 + 200, times * 0 + 99],
            "%.3f",
            ",",
            header="time,x,y",
            comments="",
        )
        for words in (
            ("prepare", "recordings", raw, "--data-dir", raw / "data"),
            (
                "predict",
                SMALL_GLC,
                video,
                "--gaze",
                raw / "a.csv",
                "--out",
                tmp_path / f"{seconds}",
            ),
        ):
            cost = start(words, tmp_path / "compiled")
            taken, peak = cost["seconds"], cost["peak_bytes"] / 1e6
            print(f"{words[0]}, {seconds} s of video: {taken:.1f} s, {peak:.0f} MB")
            peaks[words[0]].append(peak)
    assert all(long < 1.15 * short for _, short, long in peaks.values())
