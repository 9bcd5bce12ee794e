"""Combine the folds of a cross-validation: one run for each of a dataset's test splits."""

import argparse
import json

from egojax.cli.options import add_data_dir, add_plugin, source_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+")
    add_data_dir(parser)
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
    print(source_of(next(iter(result["folds"].values()))))
    print(" " * 12, *(f"{name.replace('_', ' '):>20}" for name in result["mean"]))
    for label, row in rows.items():
        print(f"{label:12}", *(f"{row[name]:20.3f}" for name in result["mean"]))
