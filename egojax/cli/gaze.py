"""Print a gaze file as CSV, a row for each video frame: frame,x,y,type.

It reads Pupil Labs, Tobii Pro Glasses, BeGaze and Ego4D files, and plain tables. x and y are
fractions of the frame, from its top-left corner.
"""

import argparse
import sys
from pathlib import Path

from egojax.cli.gaze_options import add_gaze_options, gaze_options
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    frames = parser.add_mutually_exclusive_group()
    frames.add_argument("--video", type=Path, help="give exactly this video's frames a row")
    frames.add_argument("--fps", type=float, help="with no video, take frames at this rate")
    parser.add_argument(
        "--overlay", metavar="OUT.mp4", type=Path, help="draw it on the video instead of printing"
    )
    add_gaze_options(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import read_gaze

    if args.overlay and not args.video:
        raise UserError("--overlay needs the --video to draw on")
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
