"""The results table as HTML, CSV and LaTeX. In each, a name stays text."""

from __future__ import annotations

import csv
import html
import io
from collections.abc import Sequence

from egojax.analysis.results import METRICS, Figure, Row
from egojax.data.text import as_text

# The rows of each split, under its title.
Tables = Sequence[tuple[str, list[Row]]]
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "},
        **{"[": "{[}", "]": "{]}", "*": "{*}"},  # After a line break, they would be its options.
    }
)


def _metrics(rows: list[Row]) -> list[str]:
    return [metric for metric in METRICS if any(metric in row.figures for row in rows)]


def _label(row: Row) -> str:
    seeds = f" ({row.seeds} seeds)" if row.seeds > 1 else ""
    return row.name + (" (published, not measured here)" if row.kind == "published" else seeds)


def _cell(figure: Figure | None, plus_minus: str, interval: str) -> str:
    if figure is None:
        return ""
    deviation = "" if figure.deviation is None else f" {plus_minus} {100 * figure.deviation:.1f}"
    bounds = [100 * bound for bound in (figure.low, figure.high) if bound is not None]
    return f"{100 * figure.mean:.1f}{deviation}" + (interval.format(*bounds) if bounds else "")


def as_html(rows: list[Row]) -> str:
    metrics = _metrics(rows)
    lines = ["<tr><th>Model</th>", *(f"<th>{metric}</th>" for metric in metrics), "</tr>"]
    for row in rows:
        cells = (
            _cell(row.figures.get(m), "&plusmn;", "<small>{:.1f} to {:.1f}</small>")
            for m in metrics
        )
        lines += [f'<tr class="{row.kind}"><th>{html.escape(_label(row))}</th>']
        lines += [*(f"<td>{cell}</td>" for cell in cells), "</tr>"]
    return f'<div class="scrolls"><table>{"".join(lines)}</table></div>'


def as_csv(tables: Tables) -> str:
    text = io.StringIO()
    add = csv.writer(text, lineterminator="\n").writerow
    add(["data", "model", "kind", "seeds", "metric", *Figure._fields])
    for title, row in ((title, row) for title, rows in tables for row in rows):
        for metric, figure in row.figures.items():
            numbers = ["" if value is None else f"{value:.4f}" for value in figure]
            add([as_text(title), as_text(row.name), row.kind, row.seeds or "", metric, *numbers])
    return text.getvalue()


def as_latex(tables: Tables) -> str:
    lines = []
    for title, rows in tables:
        metrics = _metrics(rows)
        lines += [rf"\begin{{tabular}}{{l{'r' * len(metrics)}}}", r"\hline"]
        lines += [" & ".join([title.translate(_LATEX), *metrics]) + r" \\", r"\hline"]
        for row in rows:
            cells = (_cell(row.figures.get(m), r"$\pm$", " ({:.1f}--{:.1f})") for m in metrics)
            lines.append(" & ".join([_label(row).translate(_LATEX), *cells]) + r" \\")
        lines += [r"\hline", r"\end{tabular}", ""]
    return "\n".join(lines)
