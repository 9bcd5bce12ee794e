"""Combine the folds of a cross-validation: one run for each of a dataset's test splits."""

import argparse
import json

from egojax.cli.options import add_plugin
from egojax.cli.score_tables import distance_lines, source_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+")
    parser.add_argument(
        "--data-dir",
        metavar="DIR",
        action="append",
        required=True,
        help="where the dataset is, or after `prepare --fold`, once for each run in their order",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_plugin(parser)


def run(args: argparse.Namespace) -> None:
    from egojax.evaluation.folds import evaluate_folds, headline

    result = evaluate_folds(args.runs, data_dir=args.data_dir)
    if args.json:
        print(json.dumps(result, indent=2))
        return
    rows = {split: headline(scores) for split, scores in result["folds"].items()}
    rows |= {name: result[name] for name in ("mean", "deviation")}
    first, width = next(iter(result["folds"].values())), max(map(len, rows))
    print(source_of(first), *first["notes"], sep="\n")
    print(" " * width, *(f"{name.replace('_', ' '):>20}" for name in result["mean"]))
    for label, row in rows.items():
        print(f"{label:{width}}", *(f"{row[name]:20.3f}" for name in result["mean"]))
    if result["pooled"]:
        print("", *distance_lines({"pooled": result["pooled"]}), sep="\n")
