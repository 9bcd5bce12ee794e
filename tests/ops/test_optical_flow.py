import cv2
import jax
import numpy as np
import pytest
from scipy import ndimage

from egojax import ops
from egojax.data.frames import FrameSize
from egojax.data.video import Video
from egojax.ops.optical_flow import median_filter
from tests.helpers import NEON_VIDEO


def opencv(pair):
    return cv2.optflow.DualTVL1OpticalFlow_create().calc(*pair, None)


def distance(a, b):
    return np.linalg.norm(np.asarray(a) - b, axis=-1)


def warped(image, field):
    """A pair whose flow is `field`: the first image is the second, sampled that far away."""
    rows, columns = np.indices(image.shape)
    at = [rows + field[..., 1], columns + field[..., 0]]
    first = ndimage.map_coordinates(image.astype(float), at, order=3, mode="nearest")
    return np.stack([first.round().clip(0, 255).astype(np.uint8), image])


@pytest.fixture(scope="module")
def real_pairs(real_data):
    frames = [frame.rgb(FrameSize(340, 256)) for frame in Video(real_data / NEON_VIDEO)]
    grey = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames])
    return np.stack([grey[i : i + 2] for i in (40, 75, 110, 135)])


def test_the_median_filter_equals_scipy():
    field = np.random.default_rng(0).standard_normal((2, 30, 41), np.float32)
    expected = ndimage.median_filter(field, (1, 5, 5), mode="nearest")
    np.testing.assert_array_equal(jax.jit(median_filter)(field), expected)


def test_a_shift_is_found_whatever_the_batch_or_the_lowering():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 200, (22, 28)), 1.5)
    shifts = np.array([[1.5, -0.5], [0, 0], [-0.25, 1]])
    pairs = np.stack([warped(texture.astype(np.uint8), shift) for shift in shifts])
    flow = np.asarray(ops.tv_l1(pairs))
    np.testing.assert_allclose(np.median(flow, (1, 2)), shifts, atol=0.05)
    np.testing.assert_array_equal(ops.tv_l1(pairs[[2, 2, 0]]), flow[[2, 2, 0]])
    assert np.median(distance(jax.jit(ops.tv_l1.plain)(pairs), flow), (1, 2)).max() < 1e-3


@pytest.mark.full_size
def test_real_frames_agree_with_opencv(real_pairs):
    medians = np.median(distance(ops.tv_l1(real_pairs), [opencv(p) for p in real_pairs]), (1, 2))
    print("median difference from OpenCV:", medians)
    assert medians.max() < 0.25


@pytest.mark.full_size
def test_the_error_on_a_known_field_is_no_worse_than_opencvs(real_pairs):
    y, x = np.indices((256, 340)) / 256
    fields = [
        size * np.stack([np.sin(3 * y) + 0.5 * x, np.cos(4 * x) - y], -1) for size in (0.5, 1, 2, 4)
    ]
    pairs = np.stack(
        [warped(pair[0], field) for pair, field in zip(real_pairs, fields, strict=True)]
    )
    ours, theirs = (
        distance(f, fields).mean((1, 2))
        for f in (ops.tv_l1(pairs), np.stack([*map(opencv, pairs)]))
    )
    print("endpoint error:", ours, "OpenCV's:", theirs)
    assert (ours <= 1.1 * theirs).all()


@pytest.mark.full_size
def test_flipping_the_flow_equals_the_flow_of_the_flipped_clip(real_pairs):
    flipped = np.asarray(ops.tv_l1(real_pairs))[:, :, ::-1] * (-1, 1)
    medians = np.median(distance(ops.tv_l1(real_pairs[..., ::-1]), flipped), (1, 2))
    print("median difference after a flip:", medians)
    assert np.median(medians) < 0.05
