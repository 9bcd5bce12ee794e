"""Score a model on a prepared dataset."""

import argparse
import json
from typing import Any

from egojax.cli.options import add_data_dir, add_distributed, add_model, add_split, source_of

_MOST_SKIPPED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data_dir(parser)
    add_split(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_distributed(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import evaluate, load
    from egojax.system import hosts

    with hosts.together():
        model = load(args.model, args.dtype)
    options = {name: getattr(args, name) for name in ("dataset", "split", "allow_overlap")}
    scores = evaluate(model, data_dir=args.data_dir, **options)
    if hosts.is_first():
        print(json.dumps(scores, indent=2) if args.json else _table(scores))


def _table(scores: dict[str, Any]) -> str:
    lines = [f"{scores['split']} ({source_of(scores)}): {scores['clips']} clips"]
    if scores["overlap"]:
        lines.append(f"Not a test: the model {scores['overlap']}.")
    lines += _gaze_rows(scores) if "paper" in scores else []
    lines += _action_rows(scores) if "top1" in scores else []
    if skipped := scores["skipped"]:
        lines.append(
            f"Not scored: {len(skipped)} clip(s) that `prepare` skipped (--json lists all)"
        )
        lines += [f"  {name}: {why}" for name, why in list(skipped.items())[:_MOST_SKIPPED_SHOWN]]
    return "\n".join(lines)


def _gaze_rows(scores: dict[str, Any]) -> list[str]:
    layout = (
        "{:8}  {:12}  {f1:.3f}  {recall:6.3f}  {precision:9.3f}  {auc:.3f}  "
        "{angular_error:6.2f}  {threshold:9.3f}  {frames:6}"
    )
    return [
        "protocol  model            F1  recall  precision    AUC   angle  threshold  frames"
    ] + [
        layout.format(protocol, name, **row[protocol])
        for protocol in ("paper", "full")
        for name, row in (("model", scores), ("centre prior", scores["centre_prior"]))
        if row[protocol]
    ]


def _action_rows(scores: dict[str, Any]) -> list[str]:
    names = ("mean_class_accuracy", "top1", "top5", "verb", "noun", "gaze_accuracy")
    rows = [
        f"{name.replace('_', ' '):20} {scores[name]:.3f}"
        for name in names
        if scores.get(name) is not None
    ]
    return [
        *rows,
        f"{scores['padded_clips']} clip(s) were padded to one segment; --json has each class",
    ]
