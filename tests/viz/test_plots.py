import numpy as np
import pytest

from egojax.analysis import Curves
from egojax.estimators.statistics import Comparison, Figure, Row
from egojax.viz import plots

CLEAR, UNCLEAR, UNKNOWN = Figure(5, 1), Figure(-1, 0.5), Figure(0, np.inf)


def table(**figures):
    rows = {name: Row(f, f, f, f, 1, 1e-6, {}) for name, f in figures.items()}
    return Comparison(rows, np.ones((1, 2)), "the exact gradient")


def marks(plot):
    return {
        line.get_marker(): line.get_xydata().tolist()
        for line in plot.lines
        if line.get_marker() in "ov<" and len(line.get_xydata())
    }


def test_a_value_an_upper_bound_and_an_unknown_are_told_apart():
    bars = plots.plot_comparison(table(a=CLEAR, b=UNCLEAR, c=UNKNOWN)).axes[0]
    assert marks(bars) == {"o": [[5, 0]], "<": [[1, 1]]}
    swept = {1: table(a=CLEAR), 10: table(a=UNCLEAR), 100: table(a=UNKNOWN)}
    lines = plots.plot_sweep(swept, "epsilon").axes[0]
    assert marks(lines) == {"o": [[1, 5]], "v": [[10, 1]]}
    assert [[text.get_text() for text in plot.texts] for plot in (bars, lines)] == [["?"], ["?"]]


@pytest.mark.parametrize(
    "figures", [{"a": UNKNOWN}, {"exact": Figure(0, 0)}, {r"$\no$": Figure(np.nan, np.nan)}]
)
def test_tables_with_nothing_to_show_still_draw(figures):
    for picture in (
        plots.plot_comparison(table(**figures)),
        plots.plot_sweep({1: table(**figures)}, "sharpness"),
    ):
        assert picture._repr_png_().startswith(b"\x89PNG")


def test_curves_are_means_over_seeds_against_steps_and_time():
    curves = Curves(np.array([1, 2]), np.array([0.5, 1.5]), {"x": np.array([[1, 2], [3, 6]])})
    by_step, by_time = plots.plot_curves({"_mine": curves}).axes
    assert by_step.lines[0].get_xydata().tolist() == [[1, 2], [2, 4]]
    assert by_time.lines[0].get_xydata().tolist() == [[0.5, 2], [1.5, 4]]
    assert len(by_step.figure.legends[0].texts) == 1
    assert curves.summary() == "x 4.000 ± 2.828"
