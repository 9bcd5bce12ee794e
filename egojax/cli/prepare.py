"""Turn a raw download, or your own recordings, into a dataset to train on.

The same command continues after an interruption.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from egojax.cli.gaze_options import add_gaze_options, gaze_options
from egojax.cli.options import add_data_dir, add_plugin

if TYPE_CHECKING:
    from egojax.data.index import Index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    known = "egtea, gtea_gaze_plus, ego4d, recordings, or one that --plugin registers"
    parser.add_argument("dataset", metavar="DATASET", help=known)
    parser.add_argument("raw", metavar="RAW", type=Path, help="the folder of videos and gaze files")
    add_data_dir(parser)
    add_plugin(parser)
    parser.add_argument(
        "--skip-broken",
        action="store_true",
        help="leave out missing and broken clips, and record them",
    )
    parser.add_argument(
        "--jpeg-quality", metavar="Q", type=int, default=90, help="default: %(default)s"
    )
    parser.add_argument(
        "--short-side", metavar="PIXELS", type=int, help="shrink frames to save space"
    )
    parser.add_argument("--workers", metavar="N", type=int, help="processes (default: one a core)")
    parser.add_argument(
        "--shard",
        metavar="I/N",
        type=_part,
        help="do share I, from 0, of a job array; the last job to end joins the N shares",
    )
    flow = parser.add_argument_group("optical flow, for two-stream models; it can be added later")
    flow.add_argument("--flow", action="store_true", help="compute TV-L1, on an accelerator if any")
    flow.add_argument(
        "--flow-from", metavar="DIR", type=Path, help="or read DIR/CLIP/{u,v}/0001.jpg"
    )
    flow.add_argument(
        "--flow-side", metavar="PIXELS", type=int, help="its short side (default: 256)"
    )
    flow.add_argument(
        "--flow-bound", metavar="PIXELS", type=float, help="where it is clipped (default: 20)"
    )
    own = parser.add_argument_group("for recordings")
    own.add_argument(
        "--segments",
        metavar="FILE",
        type=Path,
        help="recording,start,end,action (default: RAW/segments.csv, if it is there)",
    )
    own.add_argument(
        "--splits",
        metavar="FILE",
        type=Path,
        help="recording, and wearer or split (default: RAW/splits.csv, if it is there)",
    )
    own.add_argument(
        "--fold",
        metavar="I/5",
        type=_part,
        help="which fifth is the test split, from 1/5 to 5/5 (default: the last). It is a fifth of "
        "the wearers, of the recordings, or of a single recording's time",
    )
    own.add_argument(
        "--fps",
        type=float,
        help="the rate to store frames at (default: 24), and that of folders of images",
    )
    own.add_argument("--clip-seconds", metavar="S", type=float, help="default: 5")
    add_gaze_options(parser)


def _part(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, such as 2/5")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> None:
    from egojax import prepare
    from egojax.data.records import VERSION

    gaze = gaze_options(args) or None
    options = {k: v for k, v in vars(args).items() if k not in ("run", "plugin")}
    index = prepare(**options, gaze_options=gaze)
    if index is None:
        print("Share {}/{} is done. The last job to end joins the shares.".format(*args.shard))
        return
    for line in _recording_lines(index):
        print(line)
    folder = f"{args.data_dir.rstrip('/')}/{index.name}/{VERSION}"
    print(
        f"{folder}: {len(index.clips)} clips, {index.frames} frames, {len(index.skipped)} skipped"
    )
    sizes = {split: len(set(clips) - set(index.skipped)) for split, clips in index.splits.items()}
    print(", ".join(f"{split}: {size}" for split, size in sizes.items()))
    if index.videos:
        print(_how_it_is_split(index))


def _recording_lines(index: "Index") -> Iterator[str]:
    role_of = {name: index.role(split) for split, names in index.splits.items() for name in names}
    roles: dict[str, dict[str, None]] = {video.name: {} for video in index.videos}
    for clip in index.clips if index.videos else ():
        roles[index.video_of(clip).name][role_of[clip.name]] = None
    copy_of = dict(index.copies)
    for video in index.videos:
        wearer, original = index.wearers.get(video.recording), copy_of.get(video.recording)
        gaze = f"{video.gaze_file} ({video.gaze_source}), {video.tracked:.0%} tracked"
        yield (
            f"{video.name}: {gaze if video.gaze_source else 'no gaze'}, "
            + (f"wearer {wearer}, " if wearer else "no wearer named, ")
            + (" and ".join(roles[video.name]) or "in the gap")
            + (f"; shares footage with {original}" if original else "")
        )
    for name, why in index.skipped.items() if index.videos else ():
        yield f"{name}: skipped ({why})"
    for name, why in index.left_out.items():
        yield f"{name}: left out, as {why}"


def _how_it_is_split(index: "Index") -> str:
    if index.gap is not None:
        part, parts = index.settings["time_fold"]
        return (
            f"There is one recording, so it is split in time: part {part} of {parts} is the test "
            f"split, with a gap of {index.gap / index.fps:.2g} s to the training footage."
        )
    unnamed = len({video.recording for video in index.videos} - index.wearers.keys())
    wearers = len(set(index.wearers.values()))
    how = "The splits are those of the table."
    if index.split_by != "table":
        how = f"It is split by {index.split_by}: the test split holds whole {index.split_by}s."
    if unnamed:
        return (
            f"{how} {unnamed} recording(s) name no wearer, so one person may be on both sides; "
            "name the wearers in splits.csv to keep them apart."
        )
    if wearers == 1:
        return f"{how} There is one wearer, so scores will say little about other people."
    return f"{how} None of the {wearers} wearers is on both sides."
