"""Bias, variance and the rest, from samples of an estimate and of the true gradient."""

from __future__ import annotations

import dataclasses
import html
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

    Samples = Float[np.ndarray, "samples cells"]
    # A statistic of all the samples, then of all but the first, all but the second, and so on.
    Jackknife = Float[np.ndarray, "1+samples"]

METRICS = ("squared_bias", "variance", "squared_error", "cosine")
_SYMBOLS = {"epsilon": "ε", "temperature": "τ"}
_FEWEST_EVENTS = 10


class Figure(NamedTuple):
    value: float
    standard_error: float

    def __str__(self) -> str:
        return f"{self.value:.3g} ± {self.standard_error:.2g}"


@dataclasses.dataclass(frozen=True)
class Row:
    """One estimator. The first three figures are shares of the true gradient's squared norm.

    Samples say little about what happens rarely. So the standard errors are infinite if fewer than
    ten estimates are nonzero, or fewer than ten samples should miss the likeliest outcome.

    Attributes:
        squared_bias: Corrected for sampling noise, so an unbiased estimator's may be below 0.
        squared_error: Of one estimate: the sum of the two before.
        cosine: Between one estimate and the true gradient, on average. An estimate of 0 counts 0.
        nonzero: The share of estimates that are not all 0.
        seconds: For one estimate, among many in a compiled loop.
    """

    squared_bias: Figure
    variance: Figure
    squared_error: Figure
    cosine: Figure
    nonzero: float
    seconds: float
    settings: dict[str, float]

    @classmethod
    def of(
        cls,
        estimates: Samples,
        references: Samples,
        seconds: float,
        settings: dict[str, float] | None = None,
        surprises: float = np.inf,
    ) -> Row:
        """`references` are independent, unbiased estimates of the truth, one for each estimate."""
        norm = _squared_mean(references)
        if not norm.min() > 0:
            raise ValueError("the true gradient is 0, not finite, or lost in its reference's noise")
        errors = estimates - references
        bias, variance = _squared_mean(errors) / norm, _variance(estimates) / norm
        truth, lengths = references.mean(0), np.linalg.norm(estimates, axis=1)
        cosines = estimates @ truth / np.linalg.norm(truth) / np.where(lengths, lengths, 1)
        nonzero = int(np.count_nonzero(lengths))

        def figure(values: Jackknife, least_error: float = 0) -> Figure:
            error = max(np.sqrt((len(estimates) - 1) * values[1:].var()), least_error)
            enough = min(nonzero, surprises) >= _FEWEST_EVENTS
            return Figure(float(values[0]), float(error) if enough else np.inf)

        return cls(
            squared_bias=figure(bias, _error_without_bias(errors) / norm[0]),
            variance=figure(variance),
            squared_error=figure(bias + variance),
            cosine=figure(_sums(cosines) / _sums(np.ones_like(cosines))),
            nonzero=nonzero / len(estimates),
            seconds=seconds,
            settings=settings or {},
        )


def _error_without_bias(x: Samples) -> float:
    """√(2 tr Σ²) / n. The jackknife falls below this when the mean happens to be near 0."""
    centred = x - x.mean(0)
    gram = centred.T @ centred if x.shape[1] < len(x) else centred @ centred.T
    return float(2**0.5 * np.linalg.norm(gram) / (len(x) * (len(x) - 1)))


def _sums(values: Float[np.ndarray, "samples"]) -> Jackknife:
    return values.sum() - np.append(0, values)


def _variance(x: Samples) -> Jackknife:
    n, squares = len(x), np.square(x - x.mean(0)).sum(1)
    return np.append(squares.sum() / (n - 1), (squares.sum() - squares * n / (n - 1)) / (n - 2))


def _squared_mean(x: Samples) -> Jackknife:
    """Unbiased: the square of a sample's mean is too large by the variance of that mean."""
    mean = x.mean(0)
    means = np.vstack([mean, mean + (mean - x) / (len(x) - 1)])
    return np.square(means).sum(1) - _variance(x) / _sums(np.ones(len(x)))


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """A table with a `Row` for each estimator's name. It prints, and shows in a notebook.

    Attributes:
        gradient: What the estimators were measured against, in the shape of the logits.
        reference: Where that came from, in words.
    """

    rows: dict[str, Row]
    gradient: Float[np.ndarray, "*batch steps values"]
    reference: str

    def __getitem__(self, name: str) -> Row:
        return self.rows[name]

    def records(self) -> list[dict[str, str | float]]:
        """Flat rows, for `pandas.DataFrame` or `csv.DictWriter`."""
        return [
            {"estimator": name}
            | {
                metric + suffix: number
                for metric in METRICS
                for suffix, number in zip(
                    ("", "_standard_error"), getattr(row, metric), strict=True
                )
            }
            | {"nonzero": row.nonzero, "seconds": row.seconds, **row.settings}
            for name, row in self.rows.items()
        ]

    def _cells(self) -> list[list[str]]:
        header = [
            "estimator",
            "settings",
            *(metric.replace("_", " ") for metric in METRICS),
            "nonzero",
            "µs",
        ]
        return [header] + [
            [
                str(name),
                ", ".join(f"{_SYMBOLS.get(k, k)}={v:g}" for k, v in row.settings.items()),
                *(str(getattr(row, metric)) for metric in METRICS),
                f"{row.nonzero:.1%}",
                f"{row.seconds * 1e6:,.1f}",
            ]
            for name, row in self.rows.items()
        ]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
        return "\n".join([f"Against {self.reference}", *lines])

    def _repr_html_(self) -> str:
        lines = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
            for i, line in enumerate(self._cells())
            for tag in ["td" if i else "th"]
        )
        rows = "".join(f"<tr>{line}</tr>" for line in lines)
        return f"<table><caption>Against {html.escape(self.reference)}</caption>{rows}</table>"
