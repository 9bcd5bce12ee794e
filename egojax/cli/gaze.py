"""Print a gaze file as CSV, a row for each video frame: frame,x,y,type.

It reads the files of Pupil Labs, Tobii, BeGaze, glassesTools, Ego4D and Ego-Exo4D, other tables,
and a recording's folder. x and y are fractions of the frame, from its top-left corner.
"""

import argparse
import sys
from pathlib import Path

from egojax.cli.gaze_options import add_gaze_options, gaze_options
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE|RECORDING", type=Path)
    parser.add_argument("--video", type=Path, help="give exactly this video's frames a row")
    parser.add_argument(
        "--fps", type=float, help="the rate of a folder of images, or of the frames with no video"
    )
    parser.add_argument(
        "--overlay", metavar="OUT.mp4", type=Path, help="draw it on the video instead of printing"
    )
    add_gaze_options(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import read_gaze

    if args.file.is_dir():
        args.file, args.video = _files_of(args.file, args.video)
    if args.overlay and (not args.video or args.video.is_dir()):
        raise UserError("--overlay needs a video file to draw on; give it as --video")
    if args.overlay and args.overlay.exists():
        raise UserError(f"{args.overlay}: already exists; delete it, or choose another name")
    track = read_gaze(args.file, args.video, fps=args.fps, **gaze_options(args))
    if args.overlay:
        from egojax.viz.overlay import write_recorded_overlay

        write_recorded_overlay(args.overlay, args.video, track)
        print(args.overlay)
    else:
        sys.stdout.writelines(track.csv_lines())
    sys.stdout.flush()


def _files_of(recording: Path, video: Path | None) -> tuple[Path, Path]:
    """Returns the gaze file and the video that `prepare` would pair."""
    from egojax.data.raw.recordings import find_recordings

    found = find_recordings(recording)
    found = [each for each in found if each.gaze_file.exists()] or found
    chosen = [each for each in found if not video or each.video.resolve() == video.resolve()]
    if len(chosen) != 1:
        videos = ", ".join(repr(str(each.video)) for each in found[:3]) + ", ..." * (len(found) > 3)
        raise UserError(f"{recording}: has gaze for {videos}; give one of them as --video")
    return chosen[0].gaze_file, chosen[0].video
