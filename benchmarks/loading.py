"""Training clips from disk on one core, beside the way that each paper's code reads them."""

from __future__ import annotations

import itertools
import tracemalloc
from collections.abc import Callable

import av
import cv2
import numpy as np
import torch

import egojax
from benchmarks.inputs import CLIP_SECONDS, Inputs
from benchmarks.timing import Row, Work
from egojax.data.dataset import Dataset
from egojax.data.pipeline import make_augmenter, training_batches
from egojax.data.views import View
from egojax.training.recipe import model_spec

_CLIPS = 16
Reader = Callable[[np.random.Generator], object]


def _cropped(clip: torch.Tensor, side: int, rng: np.random.Generator) -> torch.Tensor:
    top, left = (rng.integers(extent - side + 1) for extent in clip.shape[-2:])
    crop = clip[..., top : top + side, left : left + side]
    return crop.flip(-1) if rng.random() < 0.5 else crop.contiguous()


def _from_mp4(inputs: Inputs) -> Reader:
    """It converts only the frames that it takes, and decodes none after the last."""
    path, size = inputs.video(CLIP_SECONDS), inputs.frame_size

    def read(rng: np.random.Generator) -> torch.Tensor:
        first = int(rng.integers(CLIP_SECONDS * 24 - 63))
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            taken = itertools.islice(container.decode(video=0), first, first + 64, 9)
            frames = np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in taken])
        short = int(rng.integers(256, 321))
        resized = torch.nn.functional.interpolate(
            torch.from_numpy(frames).permute(0, 3, 1, 2).float(),
            (short, short * size.width // size.height),
            mode="bilinear",
        )
        return _cropped(resized, 256, rng)

    return read


def _from_jpeg_files(inputs: Inputs) -> Reader:
    """They are at 340 x 256 whatever the video's size, and of the prepared data's quality."""
    dataset, folder = Dataset(inputs.data_dir, "recordings"), inputs.folder / "jpeg"
    clip, whole = dataset.clips("train_actions")[0], View((340, 256), (0, 0), (340, 256))
    frames = np.arange(clip.length)
    flow = dataset.render_flow(clip, frames, whole)["flow"]
    folder.mkdir()
    kinds = {"rgb": dataset.render(clip, frames, whole), "u": flow[..., 0], "v": flow[..., 1]}
    for (kind, images), frame in itertools.product(kinds.items(), frames):
        quality = [cv2.IMWRITE_JPEG_QUALITY, 90 if kind == "rgb" else 95]
        cv2.imwrite(f"{folder}/{kind}{frame}.jpg", images[frame], quality)

    def read(rng: np.random.Generator) -> list[torch.Tensor]:
        window, clips = rng.integers(clip.length - 23) + np.arange(24), []
        for kind in kinds:
            files = (f"{folder}/{kind}{frame}.jpg" for frame in window)
            images = np.array([cv2.imread(file, cv2.IMREAD_UNCHANGED) for file in files])
            pixels = _cropped(
                torch.from_numpy(images).reshape(24, 256, 340, -1).permute(3, 0, 1, 2), 224, rng
            )
            clips.append(pixels.float().div_(127.5).sub_(1))
        return clips

    return read


def _traced_peak(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def loading_row(name: str, inputs: Inputs) -> Row:
    config, dataset = egojax.load_config(f"{name}_egtea"), Dataset(inputs.data_dir, "recordings")
    augmenter = make_augmenter(dataset, model_spec(config).preprocessing, **config.augmentation)
    # As many as EGTEA has: Grain takes longer to shuffle two clips than to read one.
    batches = training_batches(dataset.clips("train_actions") * 4000, augmenter, 0, _CLIPS)
    peer, read = ("pyav", _from_mp4) if name == "glc" else ("opencv", _from_jpeg_files)
    one_clip, rng, steps = read(inputs), np.random.default_rng(0), itertools.count()

    def ours() -> object:
        return batches[next(steps)]

    def theirs() -> object:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        batch = torch.utils.data.default_collate([one_clip(rng) for _ in range(_CLIPS)])
        torch.set_num_threads(threads)
        return batch

    size = inputs.frame_size
    label = f"{_CLIPS} clips of {size.width} x {size.height}"
    return Row(label, ours, {peer: theirs}, lambda: _traced_peak(ours))
