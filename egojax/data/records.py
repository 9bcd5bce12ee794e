"""A prepared dataset as TFDS stores it.

TFDS has one set of features for all splits. A record of `frames` fills `video`, `frame` and
`jpeg`, and a record of any other split is a clip, which fills the rest. What is neither a label
nor a split is in TFDS's `metadata.json`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from tensorflow_datasets.proto.tf_example_generated_pb2 import Example

from egojax.data.index import FORMAT, GAZE_ROW, Clip, Index
from egojax.errors import UserError, first_line
from egojax.system.files import read_json, write_json

VERSION = "1.0.0"
METADATA_FILE, _FORMAT_1_INDEX, _FORMAT_1_GAZE = "metadata.json", "index.json", "gaze.npy"
FRAMES_SPLIT, UNLISTED_SPLIT = "frames", "unlisted"
_NUMBERS = ("first", "length", "width", "height")
_NO_CLIP = Clip("", "", 0, 0, 0, 0, 1.0, {})


def record_features() -> tfds.features.FeaturesDict:
    """Returns the features, whose classes have no names yet."""

    def packed(shape: tuple[int | None, ...], dtype: Any) -> tfds.features.Tensor:
        return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")

    return tfds.features.FeaturesDict(
        {
            # As a string, the JPEG stays undecoded until the pipeline wants it.
            **dict.fromkeys(["video", "jpeg", "name", "recording"], np.str_),
            **dict.fromkeys(["frame", "number", *_NUMBERS], np.int32),
            "pixel_aspect": packed((), np.float64),
            "action": tfds.features.ClassLabel(),
            "verb": tfds.features.ClassLabel(),
            "nouns": tfds.features.Sequence(tfds.features.ClassLabel()),
            "gaze": packed((None, 2), np.float32),
            "event": packed((None,), np.uint8),
        }
    )


def _class_labels(features: Any) -> dict[str, tfds.features.ClassLabel]:
    return {
        "action": features["action"],
        "verb": features["verb"],
        "noun": features["nouns"].feature,
    }


def _clip_record(number: int, clip: Clip, gaze: np.ndarray) -> Example:
    record, rows = Example(), gaze[clip.first : clip.first + clip.length]
    numbers = {name: [getattr(clip, name)] for name in _NUMBERS} | {
        **{name: [clip.labels.get(name, -1)] for name in ("action", "verb")},
        **{"nouns": clip.labels.get("nouns", []), "number": [number], "frame": [-1]},
    }
    strings = {
        **{
            name: getattr(clip, name).encode(errors="surrogateescape")
            for name in ("name", "recording")
        },
        **{"gaze": rows["position"].tobytes(), "event": rows["event"].tobytes()},
        **{"pixel_aspect": np.float64(clip.pixel_aspect).tobytes(), "video": b"", "jpeg": b""},
    }
    for name, values in numbers.items():
        record.features.feature[name].int64_list.value[:] = values
    for name, value in strings.items():
        record.features.feature[name].bytes_list.value[:] = [value]
    return record


def frame_encoder(video: str) -> Callable[[int, bytes], bytes]:
    """Returns a function from a frame's number and JPEG to its record. TFDS's own is far slower."""
    record = _clip_record(-1, _NO_CLIP, np.empty(0, GAZE_ROW))
    fields = record.features.feature
    fields["video"].bytes_list.value[0] = video.encode(errors="replace")

    def encode(frame: int, jpeg: bytes) -> bytes:
        fields["frame"].int64_list.value[0], fields["jpeg"].bytes_list.value[0] = frame, jpeg
        return record.SerializeToString(deterministic=True)  # The same on any machine.

    return encode


def jpeg_of(record: bytes) -> bytes:
    return Example.FromString(record).features.feature["jpeg"].bytes_list.value[0]


@contextlib.contextmanager
def record_writer(path: Path) -> Iterator[Callable[[bytes], None]]:
    # One record to a group lets a reader fetch a frame alone, and JPEG does not compress.
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
    try:
        with contextlib.closing(writer):
            yield writer.write
    except RuntimeError as error:  # How ArrayRecord reports a full disk.
        raise UserError(f"{path}: cannot be written ({first_line(error)})") from None


def write_dataset(
    draft: Path, info: Any, index: Index, gaze: np.ndarray, shards: Mapping[Path, int]
) -> None:
    """Fills the folder `draft`, and TFDS's `info`.

    Args:
        shards: The files of frames, which are moved there, with their numbers of records.
    """
    splits = []

    def add_split(name: str, files: Mapping[Path, int]) -> None:
        template = tfds.core.ShardedFileTemplate(
            info.data_dir, dataset_name=info.name, split=name, filetype_suffix="array_record"
        )
        size = sum(path.stat().st_size for path in files)
        for path, final in zip(files, template.sharded_filenames(len(files)), strict=True):
            path.replace(draft / final)
        splits.append(tfds.core.SplitInfo(name, list(files.values()), size, template))

    numbered = {clip.name: (number, clip) for number, clip in enumerate(index.clips)}
    listed = {
        split: [numbered[name] for name in names if name in numbered]
        for split, names in index.splits.items()
    }
    for name, clips in (listed | {UNLISTED_SPLIT: _unlisted(index, len(gaze))}).items():
        if clips:
            with record_writer(draft / "clips") as add:
                for number, clip in clips:
                    add(_clip_record(number, clip, gaze).SerializeToString(deterministic=True))
            add_split(name, {draft / "clips": len(clips)})
    add_split(FRAMES_SPLIT, shards)
    for kind, label in _class_labels(info.features).items():
        if index.classes.get(kind):
            label.names = index.classes[kind]
    info.set_splits(tfds.core.SplitDict(splits))
    info.write_to_directory(draft)
    about = dataclasses.asdict(dataclasses.replace(index, clips=[], splits={}, classes={}))
    del about["clips"], about["splits"], about["classes"]
    absent = {
        split: [(place, name) for place, name in enumerate(names) if name not in numbered]
        for split, names in index.splits.items()
    }
    more = {"format": FORMAT, "class_kinds": list(index.classes), "skipped_places": absent}
    write_json(draft / METADATA_FILE, more | about, indent=None)


def _unlisted(index: Index, frames: int) -> list[tuple[int, Clip]]:
    """The clips of no split, and nameless ones for the gaze that no clip holds."""
    listed, free = (
        {name for names in index.splits.values() for name in names},
        np.ones(frames, bool),
    )
    for clip in index.clips:
        free[clip.first : clip.first + clip.length] = False
    gaps = np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [(n, clip) for n, clip in enumerate(index.clips) if clip.name not in listed] + [
        (-1, dataclasses.replace(_NO_CLIP, first=start, length=stop - start))
        for start, stop in gaps
    ]


def is_prepared(folder: Path) -> bool:
    return (folder / METADATA_FILE).is_file() or (folder / _FORMAT_1_INDEX).is_file()


def read_dataset(folder: Path, info: Any) -> tuple[Index, np.ndarray]:
    """Returns the index, and the gaze of every frame. `info` is TFDS's."""
    if (folder / _FORMAT_1_INDEX).is_file():
        index = Index.from_json(read_json(folder / _FORMAT_1_INDEX, FORMAT))
        return index, np.load(io.BytesIO((folder / _FORMAT_1_GAZE).read_bytes()))
    about = read_json(folder / METADATA_FILE, FORMAT)
    gaze, clips, splits = (
        np.empty(info.splits[FRAMES_SPLIT].num_examples, GAZE_ROW),
        {},
        dict[str, list[str]](),
    )
    for split, absent in (about.pop("skipped_places") | {UNLISTED_SPLIT: []}).items():
        names = splits[split] = []
        for record in _all_records(info, split):
            fields = Example.FromString(record).features.feature
            if (number := fields["number"].int64_list.value[0]) not in clips or number < 0:
                clips[number] = _read_clip(fields, gaze)
            names.append(clips[number]["name"])
        for place, name in absent:
            names.insert(place, name)
    del splits[UNLISTED_SPLIT]
    labels = _class_labels(info.features)
    about["classes"] = {
        kind: labels[kind].names if labels[kind].num_classes else []
        for kind in about.pop("class_kinds")
    }
    ordered = [clips[number] for number in sorted(clips) if number >= 0]
    return Index.from_json(about | {"clips": ordered, "splits": splits}), gaze


def _all_records(info: Any, split: str) -> Sequence[bytes]:
    if split not in info.splits:
        return []
    (path,) = info.splits[split].filepaths
    with contextlib.closing(ArrayRecordReader(str(path))) as reader:
        return reader.read_all()


def _read_clip(fields: Any, gaze: np.ndarray) -> dict[str, Any]:
    """Returns the fields of a `Clip`, and puts its gaze into the table."""

    def packed(name: str) -> bytes:
        return fields[name].bytes_list.value[0]

    clip = {name: fields[name].int64_list.value[0] for name in _NUMBERS}
    rows = gaze[clip["first"] :][: clip["length"]]
    rows["position"] = np.frombuffer(packed("gaze"), np.float32).reshape(-1, 2)
    rows["event"] = np.frombuffer(packed("event"), np.uint8)
    labels = {k: v for k in ("action", "verb") if (v := fields[k].int64_list.value[0]) >= 0}
    if (nouns := list(fields["nouns"].int64_list.value)) or "verb" in labels:
        labels["nouns"] = nouns
    return clip | {
        **{name: packed(name).decode(errors="surrogateescape") for name in ("name", "recording")},
        **{"pixel_aspect": np.frombuffer(packed("pixel_aspect")).item(), "labels": labels},
    }
