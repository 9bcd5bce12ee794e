"""`egojax.prepare`."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from egojax.data.flow import Flow
from egojax.data.index import Index
from egojax.errors import UserError
from egojax.system.buckets import PathLike, is_remote
from egojax.system.files import Busy, digest
from egojax.system.plugins import note_users_code

from .base import ClipBuilder
from .ego4d import Ego4d
from .egtea import Egtea
from .flow import add_flow, has_flow, write_flow
from .gtea_gaze_plus import GteaGazePlus
from .recordings import Recordings
from .shards import Storage

_BUNDLED = Egtea, GteaGazePlus, Ego4d, Recordings
_BUILDERS: dict[str, type[ClipBuilder]] = {builder.name: builder for builder in _BUNDLED}


def register_dataset(name: str, builder: type[ClipBuilder]) -> None:
    """Makes `name` usable in `prepare`. It must be the builder's name in TFDS."""
    if not issubclass(builder, ClipBuilder):
        raise TypeError(f"{builder.__name__} must extend egojax.tfds_builders.ClipBuilder")
    if _BUILDERS.get(name) in _BUNDLED:
        raise ValueError(f"{name!r} is one of egojax's own datasets; choose another name")
    if name != builder.name:
        raise ValueError(
            f"TFDS calls {builder.__name__} {builder.name!r}; set its `name` to {name!r}"
        )
    note_users_code(builder)
    _BUILDERS[name] = builder


def prepare(
    dataset: str,
    raw: str | os.PathLike[str],
    *,
    data_dir: PathLike,
    flow: bool = False,
    flow_from: str | os.PathLike[str] | None = None,
    flow_side: int | None = None,
    flow_bound: float | None = None,
    skip_broken: bool = False,
    jpeg_quality: int = 90,
    short_side: int | None = None,
    workers: int | None = None,
    shard: tuple[int, int] | None = None,
    segments: str | os.PathLike[str] | None = None,
    splits: str | os.PathLike[str] | None = None,
    fps: float | None = None,
    clip_seconds: float | None = None,
    fold: tuple[int, int] | None = None,
    gaze_options: Mapping[str, Any] | None = None,
) -> Index | None:
    """Turns a raw download into a dataset, as the command does. The same call again continues.

    With `shard`, it returns None unless this job was the one to join the shares.
    """
    if dataset not in _BUILDERS:
        raise UserError(
            f"the dataset is {dataset!r}; use one of {', '.join(_BUILDERS)}, or register it"
        )
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}; give at least 1")
    if shard and not 0 <= shard[0] < shard[1]:
        raise UserError(f"--shard is {shard[0]}/{shard[1]}; give I/N, with I from 0 to N - 1")
    if shard and is_remote(data_dir):
        raise UserError(f"{data_dir}: --shard needs a shared disk; copy the result to the bucket")
    given = _given(side=flow_side, bound=flow_bound)
    if given and not (flow or flow_from):
        raise UserError(f"--flow-{min(given)} describes flow; also give --flow or --flow-from")
    if flow_from and dataset != "egtea":
        raise UserError("--flow-from reads the authors' folders for egtea; use --flow")
    own = _given(segments=segments, splits=splits, fps=fps, clip_seconds=clip_seconds, fold=fold)
    if (own or gaze_options) and dataset != "recordings":
        raise UserError(f"--{min(own, default='gaze-*').replace('_', '-')} is only for recordings")
    settings, storage = Flow(**given), Storage(jpeg_quality, short_side)
    builder = _BUILDERS[dataset](
        raw,
        data_dir=data_dir,
        storage=storage,
        skip_broken=skip_broken,
        workers=workers,
        **own | _given(gaze_options=gaze_options),
    )
    jobs = builder.local / "unfinished-jobs"
    if shard and not _do_share(builder, settings if flow and not flow_from else None, shard, jobs):
        return None
    with contextlib.suppress(*[Busy] if shard else []):  # Another job is joining them.
        index = builder.prepare()
        if flow or flow_from:
            add_flow(builder, index, settings, Path(flow_from) if flow_from else None)
        shutil.rmtree(jobs, ignore_errors=True)
        return index
    return None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _do_share(builder: ClipBuilder, flow: Flow | None, shard: tuple[int, int], jobs: Path) -> bool:
    """Writes one job's shards. Returns whether all jobs have."""
    job, count = shard
    flow = flow if flow and not has_flow(builder, flow, computed=True) else None
    if builder.finished and not flow:
        return True
    task, groups = digest([builder.sources_digest, str(flow), count]), builder.groups[job::count]
    if not (done := jobs / f"{task}-{job}").exists():
        skipped = builder.prepare().skipped if builder.finished else builder.write_shards(groups)[1]
        if flow:
            write_flow(builder, groups, skipped, flow)
        jobs.mkdir(exist_ok=True)
        done.touch()
    return len(list(jobs.glob(f"{task}-*"))) == count
