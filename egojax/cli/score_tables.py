"""Scores as the tables that `eval`, `folds` and `predict` print."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Scores = Mapping[str, Any]
_MOST_LISTED = 10


def source_of(scores: Scores) -> str:
    return "generated video, not EGTEA" if scores["generated"] else scores["dataset"]


def score_lines(scores: Scores, own: list[str]) -> list[str]:
    """Returns `eval`'s table. `own` names the evaluators that a user has added."""
    lines = [f"{scores['split']} ({source_of(scores)}): {scores['clips']} clips"]
    if scores["overlap"]:
        lines.append(f"Not a test: the model {scores['overlap']}.")
    lines += scores["notes"]
    if "full" in scores:
        lines += _gaze_lines(scores)
    if "top1" in scores:
        lines += ["", *_action_lines(scores)]
    for name in (name for name in own if name in scores):
        lines += ["", *(f"{name} {key}: {value}" for key, value in scores[name].items())]
    if skipped := scores["skipped"]:
        lines.append(
            f"Not scored: {len(skipped)} clip(s) that `prepare` skipped (--json lists all)"
        )
        lines += [f"  {name}: {why}" for name, why in list(skipped.items())[:_MOST_LISTED]]
    return lines


def distance_lines(rows: Mapping[str, Scores]) -> list[str]:
    """Returns a table of the model's distances beside the prior's, with a block for each row."""
    kinds = [("distance", "{:.3f}"), ("degrees", "{:.1f}")]
    kinds = kinds[: 1 + any(row["degrees"] for row in rows.values())]
    figures = [(kind, name, form) for kind, form in kinds for name in ("median", "mean")]
    table = [["", "", "frames", *(f"{name} {kind}" for kind, name, _ in figures)]]
    for title, row in rows.items():
        for who, each in (("model", row), ("centre prior", row["centre_prior"])):
            lead = [title, who, str(row["frames"])] if each is row else ["", who, ""]
            table.append(lead + [figure(each[kind], name, form) for kind, name, form in figures])
    gain = next(iter(rows.values()))["below_prior"]
    side, sign = ("below", 1) if gain["median"] >= 0 else ("above", -1)
    bounds = gain["median_interval"] and sorted(sign * bound for bound in gain["median_interval"])
    share = figure({"median": sign * gain["median"], "median_interval": bounds}, "median", "{:.0%}")
    return [
        *_aligned(table),
        f"The model's median distance is {share} {side} the centre prior's.",
        "Distances are fractions of the frame. Any brackets hold a 95% interval.",
    ]


def figure(figures: Scores | None, name: str, form: str) -> str:
    """Returns one figure with its interval, if it has one."""
    if not figures:
        return ""
    bounds = figures[f"{name}_interval"]
    return form.format(figures[name]) + (f" ({form} to {form})".format(*bounds) if bounds else "")


def _gaze_lines(scores: Scores) -> list[str]:
    prior, own = scores["centre_prior"], scores["dataset"] == "recordings"
    rows = {"full": scores["full"] | {"centre_prior": prior["full"]}}
    if own and len(scores["by_recording"]) > 1:
        rows |= {f"  {name}": row for name, row in scores["by_recording"].items()}
    names = ("f1", "recall", "precision", "auc", "threshold")
    table = [["protocol", "", "frames", "F1", "recall", "precision", "AUC", "threshold"]]
    table += [
        [protocol, who, str(row["frames"]), *(f"{row[name]:.3f}" for name in names)]
        for protocol in (["full"] if own else ["paper", "full"])
        for who, row in (("model", scores[protocol]), ("centre prior", prior[protocol]))
        if row
    ]
    overlaps, distances = ["", *_aligned(table)], ["", *distance_lines(rows)]
    if scores["paper"] and not (own or scores["generated"]):
        overlaps.append(
            f"The paper's angular error is {scores['paper']['angular_error']:.2f}. As its authors "
            "do, that takes the crop to be 60 degrees wide."
        )
    return distances + overlaps if own else overlaps + distances


def _action_lines(scores: Scores) -> list[str]:
    names = ("mean_class_accuracy", "top1", "top5", "verb", "noun", "gaze_accuracy")
    rows = [[n.replace("_", " "), f"{scores[n]:.3f}"] for n in names if scores.get(n) is not None]
    padded = f"{scores['padded_clips']} clip(s) were padded to one segment; --json has each class"
    return [*_aligned(rows), padded]


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
