import gc
import itertools
import multiprocessing
import time
from pathlib import Path

import grain
import numpy as np
import pytest

from egojax.data.dataset import Dataset
from egojax.data.pipeline import Augmenter, prefetched, training_batches
from egojax.data.synthetic.scene import COLOURS, Scene
from egojax.tasks.spec import Preprocessing


@pytest.fixture(scope="module")
def dataset(data_dir):
    return Dataset(data_dir, "egtea")


def batches(dataset, seed=0, first_step=0):
    augmenter = Augmenter(dataset, Preprocessing(size=64), 1.25, True)
    return training_batches(dataset.clips("train_split1"), augmenter, seed, 4, first_step)


def test_a_batch_depends_only_on_the_seed_and_the_step(dataset):
    batch = batches(dataset)[7]
    assert batch["rgb"].shape == (4, 8, 64, 64, 3) and batch["rgb"].dtype == np.uint8
    assert np.isfinite(batch["gaze"]).all()
    np.testing.assert_equal(batches(dataset, first_step=5)[2], batch)
    assert (batches(dataset, seed=1)[7]["rgb"] != batch["rgb"]).any()


def test_worker_processes_give_the_same_batches(dataset):
    with prefetched(batches(dataset)[:3], workers=2) as loaded:
        np.testing.assert_equal(list(loaded), [batches(dataset)[step] for step in range(3)])


def test_workers_that_are_stopped_early_leave_no_shared_memory():
    def mapped():
        return {path.name for path in Path("/dev/shm").glob("psm_*")}

    before, pictures = mapped(), grain.MapDataset.range(99).map(lambda _: np.zeros(2**20))
    with prefetched(pictures, workers=1) as loaded:
        assert sum(picture.size for picture in itertools.islice(loaded, 3)) == 3 * 2**20
        workers = multiprocessing.active_children()
    gc.collect()
    assert workers and not any(worker.is_alive() for worker in workers)
    new, deadline = mapped() - before, time.monotonic() + 120
    while new & mapped():  # Another job's segments go when it has read them.
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_every_clip_comes_once_an_epoch(dataset):
    clips = dataset.clips("train_split1")
    stream = training_batches(clips, lambda clip, rng: clip.first, 0, 4)
    epochs = np.concatenate(list(stream[:6])).reshape(2, 12)
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(clip.first for clip in clips)
    assert epochs[0].tolist() != epochs[1].tolist()


def test_windows_have_stride_nine_and_repeat_the_last_frame(dataset, monkeypatch):
    monkeypatch.setattr(Dataset, "render", lambda self, clip, frames, *_: frames)
    augmenter, rng = Augmenter(dataset, Preprocessing(), 1.25, True), np.random.default_rng(0)
    clip = dataset.index.clips[0]
    short, long = (type(clip)(**vars(clip) | {"length": length}) for length in (20, 67))
    assert augmenter(short, rng)["rgb"].tolist() == [0, 9, 18, 19, 19, 19, 19, 19]
    windows = {tuple(augmenter(long, rng)["rgb"]) for _ in range(50)}
    assert windows == {tuple(range(start, start + 64, 9)) for start in range(4)}


def test_augmented_gaze_lands_on_the_attended_item(dataset):
    """From the raw files through `prepare`, the crop and the flip."""
    augmenter, rng = (
        Augmenter(dataset, Preprocessing(size=64), 1.25, True),
        np.random.default_rng(0),
    )
    clips = sorted(dataset.index.clips, key=lambda clip: (clip.recording[0] == "P", clip.first))
    hits = []
    for number, clip in enumerate(clips):
        scene, example = Scene.draw(0, number), augmenter(clip, rng)
        for image, (x, y) in zip(
            example["rgb"][:3], (example["gaze"] * 64).astype(int), strict=False
        ):
            around = image[max(y - 4, 0) : y + 5, max(x - 4, 0) : x + 5]
            distance = np.abs(around - COLOURS[scene.colours[scene.attended]]).sum(-1)
            hits.append(distance.size and distance.min() < 90)
    assert np.mean(hits) > 0.8  # The rest are saccades and blinks.


def test_each_host_reads_only_its_block_of_the_batch(dataset):
    clips, read = dataset.clips("train_split1"), []

    def note(clip, rng):
        read.append(clip.first)
        return np.array([clip.first, rng.integers(2**30)])

    whole = training_batches(clips, note, 0, 6)[4]
    read.clear()
    blocks = [training_batches(clips, note, 0, 6, 3, host, 3)[1] for host in range(3)]
    np.testing.assert_array_equal(np.concatenate(blocks), whole)
    assert read == whole[:, 0].tolist()


def test_a_host_may_have_one_clip_of_each_batch():
    def batch(**share):
        return training_batches([3, 5, 7], lambda clip, rng: clip, 0, **share)[0].tolist()

    first, second = batch(batch_size=2)
    assert batch(batch_size=1) == [first]
    assert batch(batch_size=2, host=1, hosts=2) == [second]
