import numpy as np
import pytest
import simplejpeg
from array_record.python.array_record_data_source import ArrayRecordDataSource
from egojax.tfds_builders.egtea import Egtea
from egojax.tfds_builders.flow import add_flow
from egojax.tfds_builders.shards import Storage
from scipy import ndimage

from egojax import UserError
from egojax.data.dataset import Dataset
from egojax.data.flow import Flow
from egojax.data.frames import FrameSize
from egojax.data.raw import egtea
from egojax.data.video import Video
from egojax.data.views import View, fixed_view
from egojax.inference.flow_inputs import window_flow
from egojax.training.config import load_config
from egojax.training.recipe import model_spec
from tests.helpers import TINY_FLOW

VIEW = View((24, 18), (0, 0), (24, 18))


def pixels(rendered):
    return (rendered["flow"] - 127.5) * rendered["flow_scale"][:, None, None]


def test_the_papers_frames_are_340_by_256():
    preprocessing = model_spec(load_config("gaze_attention_egtea")).preprocessing
    assert fixed_view(FrameSize(640, 480), preprocessing) == View((340, 256), (58, 16), (224, 224))


def test_stored_flow_is_clipped_scaled_with_the_view_and_negated_by_a_flip():
    stored = Flow(18, 4.0).encode(np.full((18, 24, 2), (1.0, -9.0)))
    flow = pixels(Flow(18, 4.0).render([stored, None], View((48, 36), (5, 1), (32, 32), flip=True)))
    np.testing.assert_allclose(flow[0], np.full((32, 32, 2), (-2, -8)), atol=0.04)
    assert not flow[1].any()


def test_predict_computes_the_flow_that_prepare_stored(raw, data_dir):
    dataset = Dataset(data_dir, "egtea")
    clip = dataset.index.clips[3]
    video, frames = Video(egtea.clip_path(raw, clip.name)), np.arange(clip.length + 2)
    greys = [TINY_FLOW.grey(frame.rgb(), video.size) for frame in video]
    moments = np.minimum(np.arange(clip.length + 3), clip.length - 1)
    live = window_flow(TINY_FLOW, (moments / 32).tolist(), [greys[i] for i in moments], 1 / 32)
    stored = pixels(dataset.render_flow(clip, frames, VIEW))
    np.testing.assert_array_equal(pixels(TINY_FLOW.render(live, VIEW)), stored)
    assert stored[-3].any() and (stored[-3] == stored[-4]).all() and not stored[-2:].any()


def test_a_model_with_flow_gets_the_videos_frames_at_the_flows_size(raw, data_dir):
    dataset = Dataset(data_dir, "egtea")
    clip, frames = dataset.index.clips[3], np.array([5, 0, 5, 9])
    images = [frame.rgb() for frame in Video(egtea.clip_path(raw, clip.name))]
    jpegs = [simplejpeg.encode_jpeg(VIEW.render(images[f]), 90, "RGB", "420") for f in frames]
    small = dataset.render(clip, frames, VIEW, with_flow=True)
    np.testing.assert_array_equal(small, [simplejpeg.decode_jpeg(jpeg) for jpeg in jpegs])
    assert (small != dataset.render(clip, frames, VIEW)).any()
    larger = View((48, 36), (0, 0), (48, 36))
    np.testing.assert_array_equal(
        dataset.render(clip, frames, larger, with_flow=True), dataset.render(clip, frames, larger)
    )


def test_frames_that_are_stored_at_the_flows_size_are_not_stored_twice(raw, tmp_path):
    builder = Egtea(raw, data_dir=tmp_path, storage=Storage(short_side=32))
    add_flow(builder, builder.prepare(), Flow(32))
    dataset, frames = Dataset(tmp_path, "egtea"), np.arange(4)
    shards = [str(path) for path in builder.folder.glob("flow/*.array_record")]
    assert set(list(ArrayRecordDataSource(shards))[2::3]) == {b""}
    clip, view = dataset.index.clips[-1], View((42, 32), (0, 0), (32, 32))
    np.testing.assert_array_equal(
        dataset.render(clip, frames, view, with_flow=True), dataset.render(clip, frames, view)
    )


def test_flow_is_the_motion_in_the_models_interval_at_any_rate():
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 200, (18, 60)), 1.5)
    times = [0, 0, 2, 3, 6]  # The picture moves left by half a pixel in each unit of time.
    greys = [ndimage.shift(texture, (0, -t / 2))[:, :24].astype(np.uint8) for t in times]
    flow = pixels(TINY_FLOW.render(window_flow(TINY_FLOW, times, greys, 1), VIEW))
    np.testing.assert_allclose(np.median(flow, (1, 2)), [(-0.5, 0)] * 4, atol=0.05)


def test_a_model_needs_flow_made_as_it_expects(data_dir):
    preprocessing = model_spec(load_config("gaze_attention_egtea")).preprocessing
    with pytest.raises(UserError, match=r"--flow-side 18 .* needs --flow-side 256"):
        Dataset(data_dir, "egtea").fingerprint_for(preprocessing)


def test_flow_from_the_authors_folders(raw, tmp_path):
    builder, flow = Egtea(raw, data_dir=tmp_path / "data"), Flow(18, 127.5)
    index = builder.prepare()
    for number, clip in enumerate(index.clips):
        event, start, end = clip.name.rsplit("-", 2)
        earlier = 3 * (number == 0)  # Their lists widen short clips.
        folder = tmp_path / "jpegs" / f"{event}-F{int(start[1:]) - earlier:06}-{end}"
        for frame in range(-earlier, clip.length - 1):
            for part, jpeg in zip(
                "uv", flow.encode(np.full((18, 24, 2), (frame + 0.5, number + 0.5))), strict=True
            ):
                (folder / part).mkdir(parents=True, exist_ok=True)
                (folder / part / f"{frame + earlier + 1:04}.jpg").write_bytes(jpeg)

    (folder / "v/0005.jpg").rename(tmp_path / "aside")
    with pytest.raises(UserError, match=r"v/0005\.jpg: no such file"):
        add_flow(builder, index, flow, tmp_path / "jpegs")
    (tmp_path / "aside").rename(folder / "v/0005.jpg")
    with pytest.raises(UserError, match="short side is 18"):
        add_flow(builder, index, Flow(), tmp_path / "jpegs")
    add_flow(builder, index, flow, tmp_path / "jpegs")
    with pytest.raises(UserError, match="other settings"):
        add_flow(builder, index, flow)

    dataset = Dataset(tmp_path / "data", "egtea")
    for number, clip in enumerate(index.clips):
        read = pixels(dataset.render_flow(clip, np.arange(clip.length), VIEW))[:, 0, 0] - 0.5
        assert read.tolist() == [[min(f, clip.length - 2), number] for f in range(clip.length)]
        small, resized = (dataset.render(clip, np.array([7]), VIEW, on) for on in (True, False))
        assert 0 < np.abs(small - resized.astype(int)).mean() < 12
