import dataclasses

import jax
import numpy as np
import pytest
from egojax.tfds_builders.shards import Storage
from hypothesis import given
from hypothesis import strategies as st

from egojax.data.frames import FrameSize
from egojax.data.views import View, fixed_view, random_view
from egojax.tasks.spec import Preprocessing
from tests.helpers import noise


@pytest.mark.parametrize(
    ("frame", "framing", "resized", "offset"),
    [
        (FrameSize(640, 480), "centre", (341, 256), (43, 0)),
        (FrameSize(1080, 1920), "centre", (256, 455), (0, 100)),
        (FrameSize(1440, 1080, 4 / 3), "centre", (455, 256), (100, 0)),
        (FrameSize(640, 480), "whole", (256, 256), (0, 0)),
    ],
)
def test_the_fixed_view(frame, framing, resized, offset):
    assert fixed_view(frame, Preprocessing(framing=framing)) == View(resized, offset, (256, 256))


@pytest.mark.parametrize("source", [(480, 640), (30, 41)])
def test_rendering_is_bilinear_without_antialiasing(source):
    image = noise(1, *source)[0]
    resized = jax.image.resize(image.astype(float), (70, 93, 3), "linear", antialias=False)
    rendered = View((93, 70), (29, 3), (64, 64), flip=True).render(image)
    assert np.abs(rendered - resized[3:67, 29:][:, ::-1]).max() < 0.52


@pytest.mark.parametrize("flip", [False, True])
def test_frames_stored_at_256_are_only_cropped_for_gaze_attention(flip):
    stored = Storage(short_side=256).stored_size(FrameSize(640, 480))
    view = fixed_view(stored, Preprocessing(size=224, short_side=256, side_multiple=2))
    image = noise(1, stored.height, stored.width)[0]
    rendered = dataclasses.replace(view, flip=flip).render(image)
    np.testing.assert_array_equal(rendered[:, :: -1 if flip else 1], image[16:240, 58:282])


@given(
    st.integers(40, 200),
    st.integers(40, 200),
    st.tuples(st.floats(0.05, 0.95), st.floats(0.05, 0.95)),
    st.sampled_from(["centre", "whole"]),
    st.integers(0, 1000),
)
def test_gaze_follows_every_crop_and_flip(width, height, gaze, framing, seed):
    # Each pixel's colour is its position, so the colour under the gaze must stay the same.
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    image = np.round(255 * np.stack([x, y, x], -1)).astype(np.uint8)
    preprocessing, rng = Preprocessing(size=96, framing=framing), np.random.default_rng(seed)
    view = random_view(FrameSize(width, height), preprocessing, np.array([gaze]), rng, 1.25, True)
    moved = view.from_frame(np.array(gaze))
    assert ((moved >= -1e-9) & (moved <= 1 + 1e-9)).all()
    column, row = np.minimum(moved * 96, 95).astype(int)
    np.testing.assert_allclose(view.render(image)[row, column, :2] / 255, gaze, atol=0.01)
    np.testing.assert_allclose(view.to_frame(moved), gaze)


def test_random_views_cover_the_recipe():
    rng, frame = np.random.default_rng(0), FrameSize(640, 480)
    gaze = np.array(
        [[0.0, 0.5], [0.9, 0.5], [0.95, 0.5]]
    )  # No crop holds the first with the others.
    views = [random_view(frame, Preprocessing(), gaze, rng, 1.25, True) for _ in range(1000)]
    assert {view.resized[1] for view in views} == set(range(256, 321))
    assert 450 < sum(view.flip for view in views) < 550
    assert all((np.abs(view.from_frame(gaze[1:]) - 0.5) <= 0.5).all() for view in views)
