"""Print a gaze file as CSV, a row for each video frame: frame,x,y,type.

It reads BeGaze 3.1 and 3.4 exports. x and y are fractions of the frame, from its top-left corner.
"""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("--video", type=Path, help="give exactly this video's frames a row")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from egojax.data.begaze import read_begaze

    track = read_begaze(args.file)
    if args.video:
        from egojax.data.egtea import first_gaze_frame, is_clip_name
        from egojax.data.video import Video

        first = first_gaze_frame(args.video.stem) if is_clip_name(args.video.stem) else 0
        track = track.at(first + np.arange(sum(1 for _ in Video(args.video))))
    sys.stdout.writelines(track.csv_lines())
    sys.stdout.flush()
