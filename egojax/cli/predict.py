"""Predict gaze and actions in videos.

Each video gets a folder with gaze.csv, actions.csv and overlay.mp4, as far as the model predicts
them. Finished videos are skipped.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from egojax.cli import report
from egojax.cli.gaze_options import add_gaze_options, gaze_options
from egojax.cli.options import add_field_of_view, add_model, add_windows
from egojax.cli.score_tables import figure
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("videos", metavar="VIDEO", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="for the results")
    parser.add_argument("--fps", type=float, help="the rate of a VIDEO that is a folder of images")
    add_windows(parser)
    parser.add_argument("--no-overlay", dest="overlay", action="store_false", help="write no video")
    parser.add_argument("--heatmaps", action="store_true", help="also write heatmaps.npy")
    parser.add_argument("--features", action="store_true", help="also write features.npy")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace results of another model, video or option"
    )
    parser.add_argument(
        "--gaze", metavar="FILE", type=Path, help="one video's recorded gaze, to score and to draw"
    )
    add_field_of_view(parser)
    add_gaze_options(parser)


def run(args: argparse.Namespace) -> int:
    from egojax import load, read_gaze
    from egojax.predicting.folder import SCORES_FILE, folder_names, write_prediction

    if args.gaze and len(args.videos) > 1:
        raise UserError(f"{args.gaze}: belongs to one video, and {len(args.videos)} were given")
    described = gaze_options(args)
    if not args.gaze and (described or args.field_of_view is not None):
        raise UserError("--field-of-view and --gaze-* describe recorded gaze; also give --gaze")
    if args.fps is not None and not any(video.is_dir() for video in args.videos):
        raise UserError(f"{args.videos[0]}: has its own frame times; leave out --fps")
    recorded = args.gaze and read_gaze(args.gaze, args.videos[0], fps=args.fps, **described)
    model = load(args.model, args.dtype)
    model.require_trained()
    if recorded and not model.task.predicts_gaze:
        raise UserError(f"{args.model}: predicts no gaze to compare; leave out --gaze")
    extras = {kind for kind in ("overlay", "heatmaps", "features") if getattr(args, kind)}
    options = {"stride": args.stride, "framing": args.framing, "field_of_view": args.field_of_view}
    problems: set[str] = set()
    for video, name in folder_names(args.videos).items():
        options["fps"] = args.fps if video.is_dir() else None
        try:
            fresh = write_prediction(
                model, video, args.out / name, extras, args.overwrite, recorded, **options
            )
            print(args.out / name if fresh else f"{args.out / name} (already finished)")
            if recorded:
                print(_summary(json.loads((args.out / name / SCORES_FILE).read_bytes())))
        except UserError as error:  # One bad video should not cost the rest.
            if str(error) not in problems:
                report(error)
            problems.add(str(error))
    return 1 if problems else 0


def _summary(scores: dict[str, Any]) -> str:
    lines = ["No frame was scored."]
    if scores["frames"]:
        distances = [
            f"{name} distance {figure(scores['distance'], name, '{:.3f}')} of the frame"
            + (
                f", or {figure(scores['degrees'], name, '{:.1f}')} degrees"
                * bool(scores["degrees"])
            )
            for name in ("median", "mean")
        ]
        overlap = "F1 {f1:.3f}, recall {recall:.3f}, precision {precision:.3f}".format(**scores)
        lines = [f"On {scores['frames']} frames with recorded gaze:"]
        lines += [f"  {line}" for line in (*distances, overlap)]
    reasons = {
        "seen_frames": "that the model was trained on, or that lie next to those",
        "unscored_frames": "whose gaze is untracked, outside the frame, or not a fixation",
    }
    lines += [f"Not scored: {scores[k]} frame(s) {why}." for k, why in reasons.items() if scores[k]]
    return "\n".join(lines + scores["notes"])
