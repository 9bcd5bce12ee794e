import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import egojax
from egojax import UserError
from egojax.data.video import Video
from tests.helpers import encode, noise
from tests.scenes import random_causal_model

FRAMES = noise(40, 42, 42)


def pushed(live, frames, times):
    return np.array([live.push(*each).heatmap for each in zip(frames, times, strict=True)])


def of_window(model, frames):
    padded = np.concatenate([frames, FRAMES])[None, :8]
    return np.asarray(model.task.heatmaps(model(padded)))[0, : len(frames)]


def assert_same_maps(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=1e-4 * expected.max())


@pytest.fixture(scope="module")
def one_block():
    return random_causal_model(**{"model.gaze_head.blocks": 1})


@pytest.mark.parametrize("every", [1, 2, 4, 5])
def test_at_any_rate_it_gives_the_windows_answers(causal_model, every):
    """`every` frames make one step of the training's spacing, so this is 6 to 30 fps."""
    maps = pushed(causal_model.live(), FRAMES, 1.8e9 + np.arange(40) / 6 / every)
    assert_same_maps(maps[::every][:8], of_window(causal_model, FRAMES[::every][:8]))


@settings(max_examples=15)
@given(st.sets(st.integers(0, 38), max_size=20))
def test_through_dropped_frames_it_attends_to_the_nearest(one_block, dropped):
    kept = np.array(sorted({*range(40)} - dropped))
    last = pushed(one_block.live(), FRAMES[kept], kept / 24)[-1]
    # Of two that are equally near, the earlier is taken.
    nearest = [kept[np.abs(kept[:-1] - at + 0.01).argmin()] for at in (31, 35)]
    if all(-2 <= frame - at < 2 for frame, at in zip(nearest, (31, 35), strict=True)):
        assert_same_maps(last, of_window(one_block, FRAMES[[*nearest, 39]])[-1])
    assert last.sum() == pytest.approx(1, abs=1e-4)


def test_a_fast_camera_is_remembered_as_far_back(one_block):
    maps = pushed(one_block.live(), FRAMES[:4].repeat(40, 0), np.arange(160) / 240)
    assert_same_maps(maps[140], of_window(one_block, FRAMES[1:4])[-1])


def test_a_pause_and_a_reset_forget_everything(causal_model):
    live = causal_model.live()
    first = pushed(live, FRAMES[:6], np.arange(6) / 24)
    assert_same_maps(pushed(live, FRAMES[:6], 1e12 + np.arange(6) / 24), first)
    live.reset()
    assert_same_maps(pushed(live, FRAMES[:6], np.arange(6) / 24), first)


def test_it_agrees_with_predict_and_takes_bgr(causal_model, tmp_path):
    times = np.cumsum(np.random.default_rng(0).integers(15, 90, 30))
    video = Video(encode(tmp_path / "a.mp4", noise(30, 60, 80), times))
    prediction, live = causal_model.predict(video.path), causal_model.live(bgr=True)
    answers = [live.push(frame.rgb()[..., ::-1], frame.time) for frame in video]
    assert [gaze.frame for gaze in answers] == list(range(30))
    expected = np.column_stack([prediction.time, prediction.gaze, prediction.confidence])
    np.testing.assert_allclose([gaze[1:5] for gaze in answers], expected, atol=1e-5)
    assert prediction.gaze.std(0).min() > 1


def test_stream_answers_before_it_reads_on(causal_model):
    read = []
    frames = (read.append(1) or frame for frame in FRAMES[:9])
    assert [len(read) for _ in causal_model.stream(frames, fps=30)] == list(range(1, 10))


def test_nothing_compiles_or_grows_after_the_start(causal_model, caplog):
    live = egojax.Model(causal_model.config, causal_model.variables).live()
    held = []
    with jax.log_compiles():
        for number in range(200):
            live.push(FRAMES[number % 40], number / 30)
            held.append(sum(array.nbytes for array in jax.live_arrays()))
    assert "ompil" not in caplog.text and max(held) == held[0]


def test_a_refused_frame_changes_nothing(causal_model):
    expected, live = pushed(causal_model.live(), FRAMES[:8], range(8)), causal_model.live()
    with pytest.raises(UserError, match="give a number"):
        live.push(noise(1)[0], None)  # Its size must not be kept.
    pushed(live, FRAMES[:7], range(7))
    for frame, time, cause in (
        (FRAMES[7], 5.9, "backwards, from 6.0 s to 5.9 s"),
        (FRAMES[7], np.nan, "give a number"),
        (FRAMES[7, :40], 7, "from 42 x 42 to 42 x 40"),
        (FRAMES[7] / 255, 7, "float64"),
        (FRAMES[7, ..., 0], 7, r"\(42, 42\); give uint8"),
        (None, 7, "give uint8"),
    ):
        with pytest.raises(UserError, match=cause):
            live.push(frame, time)
    gaze = live.push(FRAMES[7], 7)
    assert gaze.frame == 7
    np.testing.assert_array_equal(gaze.heatmap, expected[7])


def test_what_cannot_apply_is_refused(model, action_model, causal_model, tiny_dinov2):
    for windowed in (model, action_model):
        with pytest.raises(UserError, match="needs later frames"):
            windowed.live()
    with pytest.raises(UserError, match="predicts no gaze"):
        egojax.load(tiny_dinov2).live()
    with pytest.raises(UserError, match="give no stride"):
        causal_model.predict(FRAMES, fps=24, stride=0.1)


def test_bfloat16_gives_nearly_the_same_maps(causal_model):
    narrow = egojax.Model(causal_model.config, causal_model.variables, "bfloat16")
    ours, exact = (pushed(m.live(), FRAMES[:9], np.arange(9) / 24) for m in (narrow, causal_model))
    assert 0 < np.abs(ours - exact).sum((1, 2)).max() < 0.1
