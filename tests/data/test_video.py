import re
import types

import av
import numpy as np
import pytest
from PIL import Image

from egojax import UserError, read_gaze
from egojax.data.frames import FrameSize
from egojax.data.video import Video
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


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_reordered_frames_in_avi_have_their_own_times(tmp_path, codec, threads):
    def reorder(stream):
        stream.codec_context.max_b_frames = 2

    images = [np.roll(corners(), i, 1) for i in range(30)]
    video = Video(encode(tmp_path / "v.avi", images, codec=codec, set_up=reorder), threads)
    np.testing.assert_allclose(video.times(), np.arange(30) / 25, atol=1e-6)


def test_an_avi_that_was_written_to_a_pipe_is_whole(tmp_path):
    with (tmp_path / "v.avi").open("wb") as file:
        pipe = types.SimpleNamespace(write=file.write)
        with av.open(pipe, "w", "avi") as container:
            stream = container.add_stream("mpeg4", 25, width=64, height=48)
            for image in [*noise(9), None]:
                frame = image if image is None else av.VideoFrame.from_ndarray(image, "rgb24")
                container.mux(stream.encode(frame))
    video = Video(tmp_path / "v.avi")
    assert (len(list(video)), video.frame_count) == (9, None)


def write_colour(path, rgb, red, blue, size=(64, 48), **tags):
    """One 10-bit frame of a colour, by the matrix with those weights of red and blue."""
    luma = rgb @ (red, 1 - red - blue, blue)
    chroma = (rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)
    values = np.round([64 + 876 * luma, *(512 + 896 * c for c in chroma)]).astype("<u2")
    frame = av.VideoFrame(*size, "yuv444p10le")
    for plane, value in zip(frame.planes, values, strict=True):
        plane.update(np.full(plane.buffer_size // 2, value).tobytes())
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=size[0], height=size[1])
        stream.codec_context.pix_fmt = "yuv444p10le"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("size", "weights", "tags"),
    [
        ((640, 480), (0.299, 0.114), {}),
        ((1280, 720), (0.2126, 0.0722), {}),
        ((1280, 720), (0.299, 0.114), {"colorspace": 6}),
    ],
)
def test_untagged_video_has_the_matrix_of_its_size(tmp_path, size, weights, tags):
    path = write_colour(tmp_path / "v.mkv", np.array([200, 40, 40]) / 255, *weights, size, **tags)
    np.testing.assert_allclose(next(iter(Video(path))).rgb()[9, 9], (200, 40, 40), atol=2)


def perceptual_quantiser(nits):
    """As SMPTE ST 2084 defines it."""
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hybrid_log_gamma(nits):
    """As ITU-R BT.2100 defines it, for grey on a display of 1,000 nits."""
    return 0.17883277 * np.log(12 * (nits / 1000) ** (1 / 1.2) - 0.28466892) + 0.55991073


@pytest.mark.parametrize(
    ("transfer", "curve"), [(16, perceptual_quantiser), (18, hybrid_log_gamma)]
)
def test_hdr_is_as_bright_as_the_same_picture_in_sdr(tmp_path, transfer, curve):
    grey = curve(np.full(3, 203 * (235 / 255) ** 2.4))  # White is 203 nits.
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    video = Video(write_colour(tmp_path / "v.mkv", grey, 0.2627, 0.0593, **tags))
    np.testing.assert_allclose(next(iter(video)).rgb()[9, 9], 235, atol=3)


@pytest.mark.parametrize("name", ["{}.png", "100% take 2_{:04}.JPG"])
def test_numbered_images_are_a_video(tmp_path, name):
    for number in range(1, 13):
        Image.new("RGB", (64, 48), (number * 20, 90, 30)).save(tmp_path / name.format(number))
    (tmp_path / "gaze.csv").write_text("time,x px,y px\n1.1,32,12\n")
    video = Video(tmp_path, fps=10)
    colours = [frame.rgb()[0, 0] for frame in video]
    np.testing.assert_allclose(colours, [(n * 20, 90, 30) for n in range(1, 13)], atol=3)
    np.testing.assert_allclose([[f.time for f in video], video.times()], [np.arange(12) / 10] * 2)
    assert read_gaze(tmp_path / "gaze.csv", tmp_path, fps=10).position[11].tolist() == [0.5, 0.25]
    with pytest.raises(UserError, match="--fps"):
        Video(tmp_path)
    (tmp_path / name.format(7)).write_bytes(b"junk")
    with pytest.raises(UserError, match=re.escape(name.format(7))):
        list(video)
    (tmp_path / name.format(7)).unlink()
    with pytest.raises(UserError, match=r"8\.\w+ is not the frame after .*6\."):
        Video(tmp_path, fps=10)
