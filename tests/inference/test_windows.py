import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax.inference.windows import cut_windows, heatmap_per_frame
from egojax.system.devices import in_batches
from egojax.tasks.spec import Preprocessing

PAPER = Preprocessing()


def cut(times, stride=None):
    return cut_windows(((time, time) for time in times), lambda time: time, PAPER, stride)


def test_windows_tile_a_video_at_the_training_rate():
    windows = [window.frames for window in cut(np.arange(100) / 24)]
    assert windows == [list(range(0, 64, 9)), [72, 81, 90, 99, 99, 99, 99, 99]]
    assert [window.frames for window in cut([0.0])] == [[0] * 8]
    assert len(list(cut(np.arange(64) / 24))) == 1


@pytest.mark.parametrize("fps", [5, 30, 59.94, 240])
def test_windows_span_the_same_seconds_at_any_rate(fps):
    second = list(cut(np.arange(int(7 * fps)) / fps))[1]
    np.testing.assert_allclose(second.pictures, 3 + np.arange(8) * 9 / 24, atol=0.5001 / fps)


def test_a_stride_of_one_frame_predicts_every_frame():
    seen = {frame for window in cut(np.arange(90) / 24, 1 / 24) for frame in window.frames}
    assert seen == set(range(90))


def test_a_long_pause_costs_little():
    assert len(list(cut([0, 0.04, 1e6, 1e6 + 0.04]))) <= 6


def test_reading_stays_close_ahead_of_the_answers():
    numbers = itertools.count()
    predicted = ((window, np.zeros(8)) for window in cut(n / 30 for n in numbers))
    assert len(list(itertools.islice(heatmap_per_frame(predicted), 5000))) == 5000
    assert next(numbers) < 5000 + 2 * 90


@given(
    st.lists(st.sampled_from([0.001, 1 / 30, 1 / 24, 0.375, 0.9, 8]), max_size=120),
    st.sampled_from([None, 0.1, 0.375, 1.7, 3.0]),
)
def test_every_frame_gets_one_answer_interpolated_in_time(gaps, stride):
    times = np.cumsum([0, *gaps]).tolist()
    # A "model" that answers with the time, which linear interpolation must reproduce.
    predicted = ((window, np.array(window.pictures)) for window in cut(times, stride))
    answers = list(heatmap_per_frame(predicted))
    assert [time for time, _ in answers] == times
    np.testing.assert_allclose([value for _, value in answers], times, atol=1e-9)


@given(st.integers(0, 9), st.integers(1, 4))
def test_batches_have_one_shape_and_each_clip_comes_back_once(count, size):
    def run(batch):
        assert batch.shape == (size,)
        return {"double": 2 * batch}

    answers = in_batches(run, ((i, np.array(i)) for i in range(count)), size)
    assert [(i, outputs["double"]) for i, outputs in answers] == [(i, 2 * i) for i in range(count)]
