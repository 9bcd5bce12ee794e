"""Score a model on a prepared dataset."""

import argparse
import json

from egojax.cli.options import (
    add_data_dir,
    add_distributed,
    add_field_of_view,
    add_model,
    add_split,
)
from egojax.cli.score_tables import score_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data_dir(parser)
    add_split(parser)
    add_field_of_view(parser)
    parser.add_argument(
        "--horizon",
        metavar="SECONDS",
        type=float,
        help="score against the gaze this much later (default: what the model was trained for)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_distributed(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import evaluate, load
    from egojax.evaluation.evaluators import own_evaluators
    from egojax.system import hosts

    with hosts.together():
        model = load(args.model, args.dtype)
    names = ("dataset", "split", "allow_overlap", "field_of_view", "horizon")
    options = {name: getattr(args, name) for name in names}
    scores = evaluate(model, data_dir=args.data_dir, **options)
    if hosts.is_first():
        table = "\n".join(score_lines(scores, own_evaluators()))
        print(json.dumps(scores, indent=2) if args.json else table)
