"""The figures of a report: learning curves and confusion matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from egojax.training.logs import Line
from egojax.viz.plots import Picture, as_label, panels

if TYPE_CHECKING:
    from jaxtyping import Int

    Confusion = Int[np.ndarray, "classes classes"]

MOST_DIFFERING = 28  # As in Min and Corso's figure 5.
_MOST_NAMED, _MOST_POINTS, _LONGEST_NAME = 44, 200, 28


def plot_term(logs: Mapping[str, list[list[Line]]], term: str) -> Picture:
    """A line for each run, in the colour of its group. Long logs are averaged down."""
    figure, ((plot,),) = panels(1, 1, (5.2, 3.4))
    for colour, (name, runs) in enumerate(logs.items()):
        for seed, log in enumerate(runs):
            if points := [(line["step"], line[term]) for line in log if term in line]:
                parts: list[np.ndarray] = np.array_split(
                    np.array(points), min(len(points), _MOST_POINTS)
                )
                steps, values = np.array([part.mean(0) for part in parts]).T
                label, marker = (None if seed else as_label(name)), "o" if len(steps) == 1 else ""
                plot.plot(steps, values, f"C{colour % 10}", marker=marker, lw=1, label=label)
    plot.set(xlabel="step", title=as_label(term.replace("_", " ")))
    plot.grid(alpha=0.3)
    plot.legend(fontsize="small")
    return figure


def _recall(confusion: Confusion) -> np.ndarray:
    return confusion / np.maximum(confusion.sum(1, keepdims=True), 1)


def most_differing(first: Confusion, second: Confusion) -> list[int]:
    """The classes whose accuracy differs most, from the first's greatest lead to the second's."""
    lead = _recall(first).diagonal() - _recall(second).diagonal()
    largest = np.argsort(-np.abs(lead), kind="stable")[:MOST_DIFFERING]
    return sorted((int(i) for i in largest if lead[i]), key=lambda i: -lead[i])


def plot_confusion(
    confusion: Confusion, classes: Sequence[str], title: str, shown: Sequence[int] | None = None
) -> Picture:
    """Each row's shares of its clips. With only some classes `shown`, a row may not add up to 1."""
    shown = range(len(classes)) if shown is None else shown
    named = len(shown) <= _MOST_NAMED
    side = 4.2 + 0.09 * len(shown) if named else 5.5
    figure, ((plot,),) = panels(1, 1, (side + 0.7, side))
    image = plot.imshow(
        _recall(confusion)[np.ix_(shown, shown)],
        cmap="Blues",
        vmin=0,
        vmax=1,
        interpolation="nearest",
    )
    figure.colorbar(image, ax=plot, shrink=0.7)
    plot.set(title=as_label(title), xlabel="predicted", ylabel="true")
    if named:
        names = [as_label(classes[i][:_LONGEST_NAME]) for i in shown]
        plot.set_xticks(range(len(shown)), names, rotation=90, size=8)
        plot.set_yticks(range(len(shown)), names, size=8)
    return figure
