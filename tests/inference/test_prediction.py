from fractions import Fraction

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.data.video import Video
from egojax.inference.prediction import GazeStream
from egojax.tasks.heatmaps import heatmap
from egojax.tasks.spec import ModelSpec, Preprocessing
from tests.helpers import encode, noise


def follows_the_light(batch):
    """Stands in for a model that is always right, to test the geometry around it."""
    return {"heatmaps": heatmap(batch["rgb"].mean(-1)[:, :, ::4, ::4] / 4)}


def light_at(x, y, width=320, height=180):
    across, down = np.meshgrid(np.arange(width) + 0.5 - x, np.arange(height) + 0.5 - y)
    return (255 * np.exp(-(across**2 + down**2) / 200)).astype(np.uint8)[..., None].repeat(3, -1)


def track(video, **options):
    return GazeStream(
        ModelSpec("glc", {}, Preprocessing()), video, follows_the_light, **options
    ).collect(False, False)


@pytest.mark.parametrize(
    ("framing", "point", "region"),
    [(None, (200, 50), (70.3, 0, 250.4, 180)), ("whole", (40, 120), (0, 0, 320, 180))],
)
def test_gaze_is_in_source_pixels(framing, point, region):
    prediction = track([light_at(*point)] * 10, fps=30, framing=framing)
    np.testing.assert_allclose(prediction.gaze, [point] * 10, atol=1.5)
    np.testing.assert_allclose(prediction.region, region, atol=0.1)


def test_gaze_in_a_turned_ten_bit_video_at_a_variable_rate(tmp_path):
    times = np.cumsum([0] + [20, 20, 110] * 30)
    path = encode(
        tmp_path / "v.mp4",
        [light_at(120 + time / 50, 60) for time in times],
        times,
        "libx265",
        "yuv420p10le",
        lambda stream: stream.set_display_rotation(-90),
    )
    prediction = track(path)
    np.testing.assert_allclose(prediction.time, times / 1000, atol=1e-6)
    np.testing.assert_allclose(prediction.gaze[:, 0], 120, atol=2)
    np.testing.assert_allclose(prediction.gaze[:, 1], 120 + times / 50, atol=2)


def test_wide_pixels_narrow_the_centre_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    left, _, right, _ = track(encode(tmp_path / "v.mp4", [light_at(160, 90)], set_up=widen)).region
    assert right - left == pytest.approx(90, abs=0.5)


def test_a_file_and_its_frames_give_the_same_answer(model, tmp_path):
    path, buffer = encode(tmp_path / "v.mp4", noise(40)), np.empty((48, 64, 3), np.uint8)

    def reusing_one_buffer():
        for frame in Video(path):
            buffer[...] = frame.rgb()
            yield buffer

    from_file = model.predict(path, heatmaps=True, features=True)
    np.testing.assert_allclose(
        model.predict(reusing_one_buffer(), fps=25).gaze, from_file.gaze, atol=1e-3
    )
    np.testing.assert_allclose(from_file.heatmaps.sum((1, 2)), np.ones(40), atol=1e-4)
    assert from_file.features.shape == (3, 128)
    np.testing.assert_allclose(from_file.feature_times, [0, 0.76, 1.48], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.predict(noise(3)), "fps="),
        (lambda model: model.predict([], fps=30), "no frames"),
        (lambda model: model.predict(noise(3) / 255, fps=30), "uint8"),
        (lambda model: model.predict([*noise(1), *noise(1, 20)], fps=30), "frame 1"),
        (lambda model: model.predict(noise(3), fps=30, stride=9), "stride"),
        (lambda model: model.predict(noise(3), fps=30, framing="center"), "framing"),
        (lambda model: model(rgb=noise(2, 64, 64)[None] / 255), "uint8"),
        (lambda model: model(rgb=noise(2, 64, 64)[None][:0]), "uint8"),
        (lambda model: model(rgb=noise(2)[None]), "2, 64, 64, 3"),
    ],
)
def test_mistakes_are_explained(model, call, cause):
    with pytest.raises(UserError, match=cause):
        call(model)


def test_assigning_variables_changes_what_is_predicted(run):
    model, frames = egojax.load(run), noise(3)
    before, fingerprint = model.predict(frames, fps=24).gaze, model.fingerprint
    model.variables = model.task.init(jax.random.key(5))
    after = model.predict(frames, fps=24).gaze
    fresh = egojax.Model(model.config, model.variables)
    np.testing.assert_array_equal(after, fresh.predict(frames, fps=24).gaze)
    assert (after != before).any() and fresh.fingerprint == model.fingerprint != fingerprint
