import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax.data.index import Clip
from egojax.data.splitting import hold_out, split_in_time


def clips_of(sizes, length=120, labels=None):
    names = [f"r{i}" for i, size in enumerate(sizes) for _ in range(size)]
    return [
        Clip(f"{i}", name, i * length, length, 8, 8, 1, labels or {})
        for i, name in enumerate(names)
    ]


def rows(clips):
    return {row for clip in clips for row in range(clip.first, clip.first + clip.length)}


@pytest.mark.parametrize("sizes", [(98, 2), (2, 98), (50, 50), (100,), (20,) * 5, (1,) * 100])
@pytest.mark.parametrize("labels", [{}, {"action": 0}])
def test_a_fifth_is_about_a_fifth(sizes, labels):
    kept, held = hold_out(clips_of(sizes, labels=labels), 0.2, 24)
    assert 19 <= len(rows(held)) / 120 <= 21 and len(rows(kept)) / 120 >= 78


@pytest.mark.parametrize(("sizes", "count"), [((98, 2), 20), ((85, 15), 15), ((60, 40), 40)])
def test_a_wearer_is_held_out_whole_unless_that_is_far_from_the_share(sizes, count):
    index = types.SimpleNamespace(wearers={"r0": "A", "r1": "B"}, copies=[])
    assert len(rows(hold_out(clips_of(sizes), 0.2, 24, index)[1])) == 120 * count


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.05, 0.5))
def test_held_out_frames_are_apart_from_training_and_near_their_share(sizes, share):
    clips = clips_of(sizes, 240)
    kept, held = hold_out(clips, share, 24)
    assert 0.74 * share <= len(rows(held)) / len(rows(clips)) <= 1.26 * share
    for first in kept:
        for second in (clip for clip in held if clip.recording == first.recording):
            assert second.first - (first.first + first.length) >= 24


@given(st.integers(0, 300), st.integers(1, 300), st.integers(0, 30))
def test_a_split_in_time_loses_only_its_gaps(start, length, gap):
    outside, inside = split_in_time(clips_of([5]), start, start + length, gap)
    frames = np.arange(600)
    assert rows(inside) == set(range(start, start + length))
    assert rows(outside) == set(frames[(frames < start - gap) | (frames >= start + length + gap)])


def test_an_action_is_on_one_side_only():
    outside, inside = split_in_time(clips_of([3], labels={"action": 0}), 200, 360, 24)
    assert [(c.first, c.length) for c in outside] == [(0, 120), (120, 56)]
    assert [(c.first, c.length) for c in inside] == [(240, 120)]
