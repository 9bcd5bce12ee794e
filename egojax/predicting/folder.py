"""The folder that `egojax predict` writes for each video. It appears whole or not at all."""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from egojax.data.camera import Camera
from egojax.data.gaze import GazeTrack
from egojax.data.raw.egtea import is_generated
from egojax.data.timing import later_frames
from egojax.data.trackers.calibration import read_camera
from egojax.data.video import Video
from egojax.data.video_files import content_digest, footage_name, stamp
from egojax.errors import UserError, first_line
from egojax.evaluation.overlap import caveats, horizon_caveats, seen_frames
from egojax.evaluation.protocols import VideoScores
from egojax.inference.model import Model
from egojax.inference.prediction import Gaze, GazeStream
from egojax.predicting.tables import action_table, gaze_table
from egojax.system.files import digest, read_json, require_unused, staged, write_json
from egojax.tasks.spec import ModelSpec
from egojax.viz.overlay import write_overlay

FORMAT = 2
RECEIPT_FILE, SCORES_FILE = "prediction.json", "scores.json"
_FILES = {
    "gaze": ["gaze.csv"],
    "actions": ["actions.csv"],
    "scores": [SCORES_FILE],
    "overlay": ["overlay.mp4"],
    "heatmaps": ["heatmaps.npy"],
    "features": ["features.npy", "feature_times.npy"],
}


def folder_names(videos: Sequence[Path]) -> dict[Path, str]:
    """Each file's stem. Where those clash, as eye trackers' do, the parent folders come first."""
    paths = {Path(os.path.abspath(video)): video for video in videos}  # noqa: PTH100  Keeps links.
    by_stem = collections.defaultdict(list)
    for path in paths:
        by_stem[path.stem.casefold()].append(path)
    names: dict[Path, str] = {}
    taken: set[str] = set()
    for group in by_stem.values():
        common = os.path.commonpath([path.parent for path in group])
        with_suffix = len({path.parent for path in group}) < len(group)
        for path in group:
            stem = (
                path.name if with_suffix or path.is_dir() or not path.stem.strip(".") else path.stem
            )
            name = "_".join([*path.parent.relative_to(common).parts, stem])
            while name.casefold() in taken:
                name += "_"
            names[path] = name
            taken.add(name.casefold())
    return {video: names[path] for path, video in paths.items()}


def write_prediction(
    model: Model,
    video_path: Path,
    folder: Path,
    extras: set[str],
    overwrite: bool = False,
    recorded: GazeTrack | None = None,
    field_of_view: float | None = None,
    **options: Any,
) -> bool:
    """Writes the tables and the `extras` of `_FILES`. Returns False if they were there already.

    With `recorded` gaze, it also draws that, and scores the prediction against it.
    """
    stream, video = model.stream(video_path, **options), Video(video_path, fps=options.get("fps"))
    camera = read_camera(video_path) if recorded else None
    if not camera and field_of_view is not None:
        camera = Camera.with_field_of_view(field_of_view, video.size)
    identity = {
        "video": footage_name(video_path).removeprefix("video/"),
        "fps": options.get("fps"),
        "model": model.fingerprint,
        "stride": stream.stride,
        "framing": stream.framing,
        "gaze": recorded and digest("".join(recorded.csv_lines())),
        "field_of_view": field_of_view,
    }
    wanted = (extras | {"gaze"}) if model.task.predicts_gaze else extras - {"heatmaps"}
    wanted |= {"actions"} if model.task.predicts_actions else set()
    wanted |= {"scores"} if recorded else set()
    receipt = read_json(path, FORMAT) if (path := folder / RECEIPT_FILE).is_file() else {}
    file = {"stamp": stamp(video_path), "content": receipt.get("content")}
    if file["stamp"] != receipt.get("stamp"):
        file["content"] = content_digest(video_path)
    replaced = {name for names in _FILES.values() for name in names} if overwrite else set()
    if receipt:
        present = {kind for kind, names in _FILES.items() if (folder / names[0]).is_file()}
        changed = [key for key, value in identity.items() if receipt.get(key) != value]
        if receipt.get("content", file["content"]) != file["content"] and "video" not in changed:
            changed.insert(0, "video")
        if changed and not overwrite:
            raise UserError(
                f"{folder}: holds results for another {' and '.join(changed)}; "
                "choose another --out, or pass --overwrite"
            )
        # The scores of format 1 counted the frames that the model was trained on.
        if recorded and receipt["format"] == 1 and not overwrite:
            if SCORES_FILE in edited_files(folder):
                raise UserError(
                    f"{folder / SCORES_FILE}: is out of date, and has been edited; "
                    "move it away, or pass --overwrite"
                )
            present, replaced = present - {"scores"}, {SCORES_FILE}
        if not changed and not (wanted := wanted | present if overwrite else wanted - present):
            return False
    else:
        require_unused(folder)

    try:
        with staged(folder) as draft:
            draft.mkdir()
            frames = _write_files(stream, video, draft, wanted, model.config, recorded, camera)
            size = {"width": video.size.width, "height": video.size.height, "frames": frames}
            receipt = {"format": FORMAT, "name": video_path.name, **size, "region": stream.region}
            receipt["horizon"] = model.config.preprocessing.horizon
            write_json(draft / RECEIPT_FILE, receipt | identity | file)
            _retire(folder.resolve(), draft, {RECEIPT_FILE, *replaced})
    except OSError as error:  # A failed write, as on a full disk, names no file.
        raise UserError(
            f"{folder}: could not be written ({first_line(error)}); "
            "make room there, or choose another --out"
        ) from None
    return True


def edited_files(folder: Path) -> list[str]:
    """Returns the names of the results that are newer than their receipt, which is written last."""
    if not (receipt := folder / RECEIPT_FILE).is_file():
        return []
    paths = (folder / name for names in _FILES.values() for name in names)
    return [
        p.name for p in paths if p.is_file() and p.stat().st_mtime > receipt.stat().st_mtime + 2
    ]


def _retire(folder: Path, draft: Path, replaced: set[str]) -> None:
    """Removes the earlier folder, and carries over all that it holds but the `replaced` files."""
    if folder.exists():
        shutil.copytree(
            folder,
            draft,
            symlinks=True,
            ignore=lambda parent, _: replaced if Path(parent) == folder else (),
            dirs_exist_ok=True,
        )
        shutil.rmtree(folder)


def _write_files(
    stream: GazeStream,
    video: Video,
    folder: Path,
    wanted: set[str],
    spec: ModelSpec,
    recorded: GazeTrack | None,
    camera: Camera | None,
) -> int:
    horizon = spec.preprocessing.horizon
    if recorded:
        seen, targets = seen_frames(spec, video), later_frames(video.times(), horizon)
        recorded, seen = recorded.at(targets), seen | seen.take(targets, mode="clip")
    with contextlib.ExitStack() as stack:
        writers: list[Callable[[Gaze], Any]] = []
        if "gaze" in wanted:
            table = gaze_table(folder / "gaze.csv", recorded, video.size, horizon)
            writers.append(stack.enter_context(table))
        if recorded:
            writers.append(scores := VideoScores(stream, recorded, seen, camera))
        if "actions" in wanted:
            stream.on_action = stack.enter_context(
                action_table(folder / "actions.csv", spec.classes)
            )
        if "overlay" in wanted:
            overlay = write_overlay(folder / "overlay.mp4", video, stream.region, recorded, horizon)
            writers.append(stack.enter_context(overlay))
        if "heatmaps" in wanted:
            add_maps = stack.enter_context(_growing_array(folder / "heatmaps.npy"))
            writers.append(lambda gaze: add_maps(np.array([gaze.heatmap], np.float16)))
        if "features" in wanted:
            add_times = stack.enter_context(_growing_array(folder / "feature_times.npy"))
            add_features = stack.enter_context(_growing_array(folder / "features.npy"))
            stream.on_features = lambda times, values: (add_times(times), add_features(values))
        for gaze in tqdm(stream, desc=video.path.name, total=video.frame_count, unit="frame"):
            for write in writers:
                write(gaze)
    if recorded:
        result = scores.result(spec.threshold)
        notes = caveats(spec, is_generated(video.path), bool(result["frames"] and seen.any()))
        notes += horizon_caveats(horizon, horizon)
        write_json(folder / SCORES_FILE, {"format": FORMAT, **result, "notes": notes})
    return gaze.frame + 1


@contextlib.contextmanager
def _growing_array(path: Path) -> Iterator[Callable[[np.ndarray], None]]:
    """Appends rows to an `.npy` file. NumPy pads its header so that the length can grow."""
    length = 0

    def append(rows: np.ndarray) -> None:
        nonlocal length
        length += len(rows)
        header = {
            "descr": rows.dtype.str,
            "fortran_order": False,
            "shape": (length, *rows.shape[1:]),
        }
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, os.SEEK_END)
        file.write(rows.tobytes())

    with path.open("wb") as file:
        yield append
