"""Print the gaze in a camera's or a stream's frames as they arrive, as a JSON line each.

When it falls behind, it skips to the newest frame. A file has every frame answered.
`--dtype auto` takes bfloat16 products where they are faster, unless every frame is answered.
"""

import argparse
import functools
import sys
from pathlib import Path

from egojax.cli.options import add_model
from egojax.system.preemption import interrupted_once


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser, dtype="auto")
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a camera's number or device, a stream's URL, - for standard input, a pipe or a file",
    )
    parser.add_argument("--overlay", metavar="FILE", type=Path, help="also write an .mp4 video")
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=float,
        default=10.0,
        help="stop when no frame has come for this long (default: %(default)g)",
    )
    parser.add_argument(
        "--every-frame", action="store_true", help="skip nothing, as for a recording in a pipe"
    )


def run(args: argparse.Namespace) -> int:
    from egojax import load
    from egojax.ops import bfloat16_is_faster
    from egojax.predicting.live import LiveRun

    live = LiveRun(args.source, args.timeout, args.every_frame, args.overlay)
    narrow = args.dtype == "auto" and live.may_skip and bfloat16_is_faster()
    model = load(args.model, "bfloat16" if narrow else args.dtype.replace("auto", "float32"))
    model.require_live()
    if narrow:
        print("using bfloat16 products, which are faster here; see --dtype", file=sys.stderr)
    model.warn_if_unfit_for(args.source)
    ending = ""
    with interrupted_once():
        try:
            live.follow(model, functools.partial(print, flush=True))
            ending = "ended; "
        except KeyboardInterrupt:
            ending = "stopped; "
        finally:
            if ending or live.answered:
                counts = f"{live.answered} frames answered, {live.skipped} skipped"
                print(f"{live.name}: {ending}{counts}", file=sys.stderr)
    return 130 if ending == "stopped; " else 0
