"""Matplotlib figures of estimator comparisons and learning curves."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from egojax import estimators
from egojax.errors import UserError
from egojax.system.files import staged

if TYPE_CHECKING:
    from egojax.analysis import Curves

_ERRORS = ("squared_bias", "variance", "squared_error")
# The paper's epsilon, 1000 exp(-0.001 step), at some steps, and from where it stays at 0.1.
_SCHEDULE = {"0": 1000, "3k": 49.8, "6k": 2.48, "9.2k+": 0.1}
# Float32 cannot show a squared relative error much below this.
_ROUNDING = 1e-12
_CENTRED = {"ha": "center", "va": "center"}


class Picture(Figure):
    """A figure that a notebook shows without pyplot, and so only once."""

    def png(self, dpi: int | None = None) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph"
            )  # A script that the font lacks shows as boxes.
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return self.png()


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Picture, Any]:
    figure = Picture((columns * size[0], rows * size[1]), dpi=90, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def save_picture(figure: Figure, path: Path) -> None:
    """In the format that the suffix names."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "jpg", "jpeg", "pdf", "svg"):
        raise UserError(f"{path}: give a name that ends in .png, .jpg, .pdf or .svg")
    with staged(path) as draft:
        figure.savefig(draft, format=kind)


def as_label(text: object) -> str:
    """Matplotlib reads dollars as mathematics, and hides what starts with an underscore."""
    return "\N{ZERO WIDTH SPACE}" * str(text).startswith("_") + str(text).replace("$", r"\$")


def _colours(labels: list[str]) -> dict[str, Any]:
    """An estimator has one colour in every figure."""
    order = list(dict.fromkeys([*estimators.names(), *labels]))
    palette = mpl.colormaps["tab10"].colors + mpl.colormaps["Dark2"].colors  # type: ignore[attr-defined]
    return {label: palette[order.index(label) % len(palette)] for label in labels}


def _draw_figures(
    plot: Any, places: Any, figures: list[tuple[float, float]], colour: Any, upright: bool
) -> np.ndarray:
    """On a log scale, with a mark for each that cannot be told from 0. Returns their heights."""
    value, error = np.array(figures).T
    known, clear = np.isfinite(value + error), (value > 2 * error) & (value > _ROUNDING)
    bound = np.maximum(np.maximum(value, 0) + 2 * error, _ROUNDING)
    height = np.where(clear, value, np.where(known, bound, np.nan))
    order, axis = (1, "y") if upright else (-1, "x")
    for marker, which in (("o", clear), ("v" if upright else "<", known & ~clear)):
        bars = {f"{axis}err": np.where(clear, error, 0)[which]}
        point = (places[which], height[which])[::order]
        plot.errorbar(*point, **bars, fmt=marker, color=colour, markersize=5)
    edge = plot.get_xaxis_transform() if upright else plot.get_yaxis_transform()
    for place in places[~known]:
        plot.text(*(place, 0.95)[::order], "?", color=colour, transform=edge, **_CENTRED)
    # A log axis with nothing on it cannot be drawn.
    plot.plot(*(places[0], np.nanmax([*height, 1 if not known.any() else 0]))[::order], alpha=0)
    return height


def _shown(rows: Mapping[str, Any]) -> list[str]:
    """`exact` has no error to show."""
    return [name for name in rows if name != "exact"] or list(rows)


def plot_comparison(comparison: estimators.Comparison) -> Picture:
    """Each estimator's squared bias, variance, squared error and time, with standard errors."""
    colours = _colours(_shown(comparison.rows))
    figure, (axes,) = panels(1, 4, (2.8, 1.3 + 0.27 * len(colours)), sharey=True)
    for place, (name, colour) in enumerate(colours.items()):
        row = comparison[name]
        for plot, metric in zip(axes, _ERRORS, strict=False):
            _draw_figures(plot, np.array([place]), [getattr(row, metric)], colour, upright=False)
            plot.set_title(metric.replace("_", " "))
        axes[3].plot(1e6 * row.seconds, place, "o", color=colour, markersize=5)
    axes[3].set_title("microseconds")
    for plot in axes:
        plot.set_xscale("log")
        least, most = np.log10(plot.get_xlim())
        plot.set_xlim(10 ** np.floor(least), 10 ** np.ceil(most))  # Or minor labels collide.
        plot.tick_params(which="minor", labelbottom=False)
        plot.grid(alpha=0.3)
    axes[0].set_yticks(range(len(colours)), [as_label(name) for name in colours])
    axes[0].invert_yaxis()
    figure.supxlabel(_caption(comparison), size="small")
    return figure


def _caption(comparison: estimators.Comparison) -> str:
    return as_label(
        f"Relative to the squared norm of {comparison.reference}. "
        "A triangle is an upper bound on what may be 0; ? had too few events, or was not finite."
    )


def plot_sweep(comparisons: Mapping[float, estimators.Comparison], over: str) -> Picture:
    """Squared bias, variance and squared error along a sweep, with the paper's epsilon schedule."""
    figure, (axes,) = panels(1, 3, (4, 3.6))
    colours = _colours([name for each in comparisons.values() for name in _shown(each.rows)])
    for plot, metric in zip(axes, _ERRORS, strict=True):
        for name, colour in colours.items():
            values = np.array(sorted(v for v, each in comparisons.items() if name in each.rows))
            figures = [getattr(comparisons[value][name], metric) for value in values]
            height = _draw_figures(plot, values, figures, colour, upright=True)
            plot.plot(values, height, color=colour, label=as_label(name))
        plot.set(xscale="log", yscale="log", xlabel=as_label(over), ylabel=metric.replace("_", " "))
        plot.grid(alpha=0.3)
        if over == "epsilon":
            plot.axvspan(min(_SCHEDULE.values()), max(_SCHEDULE.values()), color="0.93", zorder=0)
            steps = plot.secondary_xaxis("top")
            steps.set_xticks(list(_SCHEDULE.values()), list(_SCHEDULE))
            steps.minorticks_off()
            steps.set_xlabel("step in the paper's schedule", size="small")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.supxlabel(_caption(next(iter(comparisons.values()))), size="small")
    return figure


def plot_curves(
    curves: Mapping[str, Curves], title: str = "", lowest: float | None = None
) -> Picture:
    """Each metric against steps and against time: the mean over seeds, and their range."""
    metrics, colours = list(next(iter(curves.values())).metrics), _colours(list(curves))
    figure, axes = panels(len(metrics), 2, (5.5, 3.2), sharey="row")
    for row, metric in zip(axes, metrics, strict=True):
        for plot, along in zip(row, ("steps", "seconds"), strict=True):
            for name, each in curves.items():
                x, y, colour = getattr(each, along), each.metrics[metric], colours[name]
                plot.plot(x, y.mean(0), color=colour, label=as_label(name))
                plot.fill_between(x, y.min(0), y.max(0), color=colour, alpha=0.12, linewidth=0)
            plot.set_xlabel(along)
            plot.grid(alpha=0.3)
        row[0].set_ylabel(metric)
        row[0].set_ylim(bottom=lowest)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right upper")
    figure.suptitle(as_label(title))
    return figure
