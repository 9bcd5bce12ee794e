"""The options that describe a gaze file, which several commands share."""

from __future__ import annotations

import argparse
import re
from typing import Any


def add_gaze_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a gaze file that does not say these itself")
    group.add_argument(
        "--gaze-columns",
        metavar="x=NAME,y=NAME,time=NAME",
        help="which column holds what; also frame=, valid=, event= and others",
    )
    group.add_argument("--gaze-units", choices=["pixels", "fractions"])
    group.add_argument("--gaze-origin", choices=["top-left", "bottom-left"])
    group.add_argument("--gaze-time-unit", choices=["s", "ms", "us", "ns"])
    group.add_argument(
        "--gaze-size", metavar="WxH", type=_size, help="of its pixel grid (default: the video's)"
    )
    group.add_argument(
        "--gaze-start", metavar="N", help="the video's first frame, in the file's time or frames"
    )


def gaze_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("units", "origin", "time_unit", "size", "start", "columns")
    return {name: value for name in names if (value := vars(args).pop(f"gaze_{name}")) is not None}


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height, such as 1600x1200")
    return int(match[1]), int(match[2])
