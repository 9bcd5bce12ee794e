import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax.data.dataset import Dataset
from egojax.data.frames import FrameSize
from egojax.data.mixing import Mixer, random_resized_view
from egojax.data.pipeline import training_batches
from egojax.data.rand_augment import rand_augment
from egojax.tasks.spec import Preprocessing
from tests.helpers import noise


@given(st.integers(16, 900), st.integers(16, 900), st.integers(0, 999))
def test_a_random_resized_crop_lies_in_the_frame(width, height, seed):
    view = random_resized_view(
        FrameSize(width, height), 224, 0.08, False, np.random.default_rng(seed)
    )
    low, high = view.to_frame(np.array([[0.0, 0.0], [1.0, 1.0]]))
    across, down = (high - low) * (width, height)
    assert (low >= 0).all() and (high <= 1).all() and 0.74 < across / down < 1.35
    assert np.prod(high - low) > 0.079 or across == pytest.approx(min(width, height), rel=0.01)


def test_rand_augment_treats_all_frames_alike():
    clip, rng = noise(1, 32, 32).repeat(3, 0), np.random.default_rng(0)
    results = np.array([rand_augment(clip, 4, 7, rng) for _ in range(200)])
    assert (results == results[:, :1]).all()
    assert 0.03 < (results == clip).all((1, 2, 3, 4)).mean() < 0.15  # Near a half to the fourth.


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1)])
def test_labels_are_mixed_as_the_pixels_are_and_each_clip_comes_twice(
    data_dir, monkeypatch, mixup, cutmix
):
    dataset, rendered = Dataset(data_dir, "egtea"), collections.Counter()

    def grey_of_its_action(clip, frames, view):
        rendered[clip.name] += 1
        return np.full((len(frames), *view.size, 3), 25 * clip.labels["action"], np.uint8)

    monkeypatch.setattr(dataset, "render", grey_of_its_action)
    mixer = Mixer(dataset, Preprocessing(frames=2, size=32), 0.08, True, 0, 7, 0, mixup, cutmix)
    batch = training_batches(dataset.clips("train_split1"), mixer, 0, 12)[0]
    share, grey = batch["share"][:, None], 25 * batch["action"]
    expected = share * grey + (1 - share) * grey[:, ::-1]
    np.testing.assert_allclose(batch["rgb"].mean((2, 3, 4, 5)), expected, atol=0.51)
    assert list(rendered.values()) == [2] * 12 and np.ptp(share) > 0.3
