import av
import numpy as np
import pytest

from egojax import UserError
from egojax.data.video import FrameSize, Video
from egojax.data.video_writer import write_video
from tests.helpers import NEON_VIDEO, damage_middle, encode, noise, truncate


def corners():
    """Red, green, blue and white quarters, which no turn or mirror leaves alone."""
    colours = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
    return colours.repeat(32, 0).repeat(48, 1)


def assert_looks_like(image, expected):
    assert image.shape == expected.shape
    assert np.median(np.abs(image.astype(int) - expected), axis=(0, 1)).max() <= 3


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    video = Video(encode(tmp_path / "v.mp4", [corners()] * 2, set_up=turn))
    expected = np.rot90(corners(), degrees // 90)[:, :: -1 if mirrored else 1]
    assert_looks_like(next(iter(video)).rgb(), expected)
    assert (video.size.height, video.size.width) == expected.shape[:2]


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("v.mp4", "libx265", "yuv420p10le"),
        ("v.webm", "libvpx-vp9", "yuv420p"),
        ("v.avi", "mjpeg", "yuvj420p"),
        ("v.ts", "libx264", "yuv420p"),
        ("v.h264", "libx264", "yuv420p"),
        ("a: é 東.mkv", "ffv1", "yuv444p"),
    ],
)
def test_other_formats(tmp_path, name, codec, pixels):
    frames = list(Video(encode(tmp_path / name, [corners()] * 7, codec=codec, pixels=pixels)))
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(7) / 25, atol=1e-6)
    assert_looks_like(frames[-1].rgb(), corners())


def test_tags_in_another_code_page_do_not_matter(tmp_path):
    path = encode(tmp_path / "v.mp4", noise(3))
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(Video(path))) == 3


def test_variable_rate_times_count_from_the_first_frame(tmp_path):
    times = np.array([500, 510, 600, 2000, 2033])
    video = Video(encode(tmp_path / "v.mkv", noise(5), times))
    np.testing.assert_allclose([frame.time for frame in video], (times - 500) / 1000, atol=1e-6)


def test_the_real_recording(real_data):
    video = Video(real_data / NEON_VIDEO)
    times = [frame.time for frame in video]
    assert (len(times), video.size) == (144, FrameSize(1600, 1200))
    np.testing.assert_allclose(np.diff(times)[:2], [0.0126, 0.0333], atol=2e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v.mp4", {}),
        ("v.mp4", {"movflags": "+faststart"}),
        ("v.mkv", {}),
        ("v.avi", {}),
        ("v.flv", {}),
    ],
)
def test_a_truncated_file_is_an_error(tmp_path, name, options):
    path = truncate(encode(tmp_path / name, noise(60), **options))
    with pytest.raises(UserError, match=f"{name}.*cut short"):
        list(Video(path))


def test_damage_in_the_middle_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"v\.mp4.*damaged"):
        list(Video(damage_middle(encode(tmp_path / "v.mp4", noise(60)))))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.mp4", b"", "empty"),
        ("v.mp4", b"hello", "not a video"),
        ("v.txt", b"hello\n" * 999, "video"),
    ],
)
def test_other_files_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        Video(tmp_path / name)


def test_written_video_keeps_colours_and_times_in_a_form_that_browsers_play(tmp_path):
    path, times = tmp_path / "v.mp4", [0, 0.0126, 0.05, 1.5]
    with write_video(path, FrameSize(96, 64), 30) as write:
        for time in times:
            write(corners(), time)
    frames = list(Video(path))
    np.testing.assert_allclose([frame.time for frame in frames], times, atol=1e-5)
    assert_looks_like(frames[0].rgb(), corners())
    with av.open(str(path)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
