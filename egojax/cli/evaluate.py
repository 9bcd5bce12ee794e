"""Score a model on a prepared dataset, beside a centre-prior baseline."""

import argparse
import json
from typing import Any

from egojax.cli.options import add_data_dir, add_model

_MOST_SKIPPED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data_dir(parser)
    parser.add_argument("--dataset", metavar="NAME", help="default: the one it was trained on")
    parser.add_argument("--split", help="default: the test split of its training split")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: argparse.Namespace) -> None:
    from egojax import evaluate, load

    model = load(args.model, args.dtype)
    scores = evaluate(model, data_dir=args.data_dir, dataset=args.dataset, split=args.split)
    print(json.dumps(scores, indent=2) if args.json else _table(scores))


def _table(scores: dict[str, Any]) -> str:
    source = "generated video, not EGTEA" if scores["generated"] else scores["dataset"]
    lines = [
        f"{scores['split']} ({source}): {scores['clips']} clips",
        "protocol  model            F1  recall  precision    AUC   angle  threshold  frames",
    ]
    for protocol in ("paper", "full"):
        for name, row in (("model", scores), ("centre prior", scores["centre_prior"])):
            lines.append(
                "{:8}  {:12}  {f1:.3f}  {recall:6.3f}  {precision:9.3f}  {auc:.3f}  "
                "{angular_error:6.2f}  {threshold:9.3f}  {frames:6}".format(
                    protocol, name, **row[protocol]
                )
            )
    if skipped := scores["skipped"]:
        lines.append(
            f"Not scored: {len(skipped)} clip(s) that `prepare` skipped (--json lists all)"
        )
        lines += [f"  {name}: {why}" for name, why in list(skipped.items())[:_MOST_SKIPPED_SHOWN]]
    return "\n".join(lines)
