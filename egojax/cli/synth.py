"""Generate a dataset in EGTEA's raw layout."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("raw", metavar="RAW", type=Path, help="a new folder")
    parser.add_argument("--clips", type=int, default=400, help="default: %(default)s")
    parser.add_argument("--height", type=int, default=480, help="in pixels (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument(
        "--misleading",
        metavar="SHARE",
        type=float,
        default=0.0,
        help="of clips whose gaze is on another item than the action's (default: %(default)s)",
    )
    parser.add_argument(
        "--cue",
        default="sleeve",
        help="what tells the item looked at: the sleeve's colour, or also a hand that reaches "
        "for it (sleeve or hand; default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    from egojax.data.synthetic.generating import synthesise

    synthesise(args.raw, args.clips, args.height, args.seed, args.misleading, args.cue)
    print(f"{args.raw}: {args.clips} generated clips")
