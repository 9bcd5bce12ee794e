"""Predict gaze and actions in videos.

Each video gets a folder with gaze.csv, actions.csv and overlay.mp4, as far as the model predicts
them. Finished videos are skipped.
"""

import argparse
from pathlib import Path

from egojax.cli import report
from egojax.cli.options import add_model
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("videos", metavar="VIDEO", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="for the results")
    parser.add_argument(
        "--stride",
        metavar="SECONDS",
        type=float,
        help="between the starts of windows; less is denser and slower (default: they tile)",
    )
    parser.add_argument(
        "--framing",
        choices=["centre", "whole"],
        help="show the model the centre square or the whole frame (default: as it was trained)",
    )
    parser.add_argument("--no-overlay", dest="overlay", action="store_false", help="write no video")
    parser.add_argument("--heatmaps", action="store_true", help="also write heatmaps.npy")
    parser.add_argument("--features", action="store_true", help="also write features.npy")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace results of another model, video or option"
    )


def run(args: argparse.Namespace) -> int:
    from egojax import load
    from egojax.viz.prediction_files import folder_names, write_prediction

    model = load(args.model, args.dtype)
    model.require_trained()
    extras = {kind for kind in ("overlay", "heatmaps", "features") if getattr(args, kind)}
    options = {"stride": args.stride, "framing": args.framing}
    problems: set[str] = set()
    for video, name in folder_names(args.videos).items():
        try:
            fresh = write_prediction(
                model, video, args.out / name, extras, args.overwrite, **options
            )
            print(args.out / name if fresh else f"{args.out / name} (already finished)")
        except UserError as error:  # One bad video should not cost the rest.
            if str(error) not in problems:
                report(error)
            problems.add(str(error))
    return 1 if problems else 0
