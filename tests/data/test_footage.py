import numpy as np
import pytest

from egojax.data.footage import Signature, shared_footage, signature_of
from egojax.data.frames import FrameSize
from egojax.data.video import Video, frames_from_arrays
from tests.helpers import NEON_VIDEO, encode, wandering

TAKE = "egoexo4d/takes/cpr/frame_aligned_videos/downscaled/448/aria01_214-1.mp4"


def signed(images, fps=25):
    return Signature.parse(str(signature_of(frames_from_arrays(images, fps)[1])))


def encoded(path, images, fps):
    times = np.round(np.arange(len(images)) * 1000 / fps)
    return signature_of(Video(encode(path, images, times)))


@pytest.fixture(scope="module")
def take(real_data):
    """46 seconds of one repeated movement in one place, which is the hardest case."""
    return [frame.rgb(FrameSize(224, 224)) for frame in Video(real_data / TAKE)]


def test_text_holds_a_signature_exactly_and_is_small():
    signature = signature_of(frames_from_arrays(wandering(1500), 25)[1])
    again = Signature.parse(str(signature))
    np.testing.assert_array_equal(again.curve, signature.curve)
    assert (again.opening, again.seconds) == (signature.opening, pytest.approx(1499 / 25))
    assert len(str(signature)) < 4500


@pytest.mark.parametrize(("first", "stop", "step"), [(0, 1380, 1), (313, 523, 1), (902, 1100, 2)])
def test_a_real_copy_is_found_with_its_times(take, tmp_path, first, stop, step):
    smaller = [image[::2, ::2] for image in take[first:stop:step]]
    copy, original = encoded(tmp_path / "copy.mp4", smaller, 30 / step), signed(take, 30)
    (found,) = shared_footage([original], [copy])
    assert (found.start, found.stop) == pytest.approx((first / 30, stop / 30), abs=0.3)
    assert found.shift == pytest.approx(-first / 30, abs=0.05)


@pytest.mark.parametrize("frames", [60, 150, 690])
def test_other_moments_of_a_real_scene_are_no_copies(take, real_data, frames):
    pieces = [signed(take[i : i + frames], 30) for i in range(0, len(take), frames)]
    assert shared_footage([*pieces, signature_of(Video(real_data / NEON_VIDEO))]) == []


def test_takes_of_one_scene_differ_and_an_edit_is_found_piece_by_piece(tmp_path):
    takes = [wandering(250, seed) for seed in range(6)]
    signatures = [signed(images) for images in takes]
    assert shared_footage(signatures) == []
    edit = encoded(tmp_path / "edit.mp4", [*takes[4][101:226], *takes[1][:125]], 25)
    found = sorted(shared_footage([edit], signatures), key=lambda shared: shared.start)
    assert [shared.other for shared in found] == [4, 1]
    np.testing.assert_allclose([f[2:] for f in found], [(0, 5, 4.04), (5, 10, -5)], atol=1)


def test_still_and_blank_scenes_match_only_by_their_pixels():
    def still(seed):
        grain = np.random.default_rng(seed).normal(0, 3, (100, 64, 64, 3))
        return np.uint8(np.clip(wandering(1) + grain, 0, 255))

    blank = np.full((100, 64, 64, 3), 128, np.uint8)
    videos = [still(1), still(2), blank, blank, still(1), wandering(1), wandering(9, 5)]
    found = shared_footage([signed(images) for images in videos])
    assert [shared[:2] for shared in found] == [(0, 4), (4, 0)]
