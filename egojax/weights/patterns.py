"""Choosing variables by their paths, such as `params/encoder/block_0/mlp_in/kernel`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection

from flax.traverse_util import flatten_dict, unflatten_dict

from egojax.errors import UserError
from egojax.tasks.task import Variables


def matching(patterns: str, paths: Collection[str], setting: str) -> set[str]:
    """`patterns` are separated by commas, and `*` stands for anything, slashes too."""
    chosen: set[str] = set()
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        if not (matches := {path for path in paths if fnmatch.fnmatchcase(path, pattern)}):
            examples = sorted({"/".join([*path.split("/")[:-1][:2], "*"]) for path in paths})
            raise UserError(
                f"{setting}: {pattern!r} matches no weight; some that do are {', '.join(examples)}"
            )
        chosen |= matches
    return chosen


def factors_by_path(rules: str, paths: Collection[str]) -> dict[str, float]:
    """Reads `PATTERN=FACTOR,...`. The first pattern that matches a path gives its factor."""
    factors: dict[str, float] = {}
    for rule in filter(str.strip, rules.split(",")):
        pattern, _, factor = rule.partition("=")
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE]-?\d)?", factor.strip()):
            raise UserError(
                f"learning_rate_factors: {rule!r} is not a pattern and a factor of at least 0, "
                "such as params/encoder/*=0.001"
            )
        matched = matching(pattern, paths, "learning_rate_factors")
        factors = dict.fromkeys(matched, float(factor)) | factors
    return factors


def split(variables: Variables, paths: Collection[str]) -> tuple[Variables, Variables]:
    """Those at `paths`, and the rest."""
    flat = flatten_dict(variables, sep="/")
    chosen = {path: flat.pop(path) for path in list(flat) if path in paths}
    return unflatten_dict(chosen, sep="/"), unflatten_dict(flat, sep="/")


def merged(*parts: Variables) -> Variables:
    """Later parts replace the variables of earlier ones."""
    return unflatten_dict({k: v for part in parts for k, v in flatten_dict(part).items()})
