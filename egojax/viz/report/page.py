"""The report's page."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from egojax.analysis.results import Results, Row, Run, collect_results
from egojax.errors import UserError
from egojax.evaluation.intervals import RESAMPLES
from egojax.system.buckets import PathLike
from egojax.system.files import staged
from egojax.viz.explanations import short_names
from egojax.viz.plots import Picture
from egojax.viz.report.clips import MOST_SECONDS, best_and_worst
from egojax.viz.report.plots import most_differing, plot_confusion, plot_term
from egojax.viz.report.tables import as_csv, as_html, as_latex

_NOT_TERMS = {
    "step",
    "learning_rate",
    "gradient_norm",
    "skipped_steps",
    "clips_per_second",
    "input_wait",
}
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<title>egojax report</title>
<style>
body { font: 16px/1.45 system-ui, sans-serif; color: #1b1f24; background: white;
  max-width: 70rem; margin: 0 auto; padding: 1rem; overflow-wrap: break-word }
h2 { border-top: 1px solid #ccd; padding-top: 1rem }
.notice { background: #fff4d6; padding: .6rem .9rem; border-radius: .3rem }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #dde; text-align: right }
td { white-space: nowrap }
th:first-child { text-align: left }
td small { display: block; color: #556 }
.baseline, .published { color: #556 }
.baseline th, .published th { font-weight: normal; font-style: italic }
.grid { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(var(--least), 100%), 1fr)) }
.plots { --least: 28rem }
.clips { --least: 17rem }
figure { margin: 0 }
img, video { width: 100% }
figcaption { font-size: .85rem; color: #445 }
</style></head><body>
<h1>egojax report</h1>
"""
Groups = dict[str, list[Run]]


def write_report(
    runs: Sequence[PathLike],
    out: str | os.PathLike[str],
    *,
    data_dir: PathLike,
    dataset: str | None = None,
    split: str | None = None,
    allow_overlap: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Scores the runs. Writes `out`, and the results beside it as CSV and LaTeX."""
    if (out := Path(out)).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: give a name that ends in .html")
    paths = [out, out.with_suffix(".csv"), out.with_suffix(".tex")]
    if not overwrite and (taken := [path for path in paths if path.exists()]):
        raise UserError(f"{taken[0]}: already exists; choose another --out, or pass --overwrite")
    name_of = dict(zip(runs, short_names([str(run) for run in runs]), strict=True))
    page, tables = [_HEAD], []
    for results in collect_results(runs, data_dir, dataset, split, allow_overlap):
        groups = {" + ".join(name_of[run.path] for run in group): group for group in results.groups}
        index = results.data.index
        title = f"{'generated video' if index.generated else index.name}, {results.split}"
        tables.append((title, results.rows(list(groups))))
        page += _section(results, groups, *tables[-1])
    texts = "\n".join([*page, "</body></html>\n"]), as_csv(tables), as_latex(tables)
    with contextlib.ExitStack() as stack:
        for path, text in zip(paths, texts, strict=True):
            stack.enter_context(staged(path)).write_text(text, "utf-8", "replace")
    return paths


def _notice(text: str) -> str:
    return f'<p class="notice">{escape(text)}</p>'


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _plots(figures: dict[str, Picture]) -> str:
    images = (
        f'<img alt="{escape(about)}" src="{_data_url("image/png", figure.png(130))}">'
        for about, figure in figures.items()
    )
    return f'<div class="grid plots">{"".join(images)}</div>'


def _section(results: Results, groups: Groups, title: str, rows: list[Row]) -> Iterator[str]:
    recordings = len({clip.recording for clip in results.clips})
    yield f"<h2>{escape(title[0].upper() + title[1:])}</h2>"
    if results.data.index.generated:
        yield _notice("These scores are for generated video. They say nothing of real video.")
    for name, runs in groups.items():
        if overlap := runs[0].scores["overlap"]:
            yield _notice(f"Not a test: {name} {overlap}.")
        yield from (_notice(f"{name}: {note}") for note in runs[0].scores["notes"])
    if skipped := results.data.skipped(results.split):
        yield _notice(f"{len(skipped)} clip(s) that were skipped in preparing are not scored.")
    yield as_html(rows)
    interval = (
        f"Below each figure is its 95% interval, from {RESAMPLES} resamplings of the recordings."
    )
    yield (
        f"<p>In percent, on {len(results.clips)} clips of {recordings} recording(s). "
        f"&plusmn; is the standard deviation over seeds. {interval if recordings > 1 else ''}</p>"
    )
    logs = {name: [run.log for run in runs] for name, runs in groups.items()}
    logged = dict.fromkeys(
        term for runs in logs.values() for log in runs for line in log for term in line
    )
    if terms := [term for term in logged if term not in _NOT_TERMS]:
        yield "<h3>Learning curves</h3>"
        yield "<p>Each architecture has its own loss, so compare heights only within one.</p>"
        yield _plots({f"{term} in training": plot_term(logs, term) for term in terms})
    yield from _confusions(
        results, {name: runs for name, runs in groups.items() if "top1" in runs[0].scores}
    )
    yield "<h3>Best and worst clips</h3>"
    yield f"<p>Up to {MOST_SECONDS} s of each. A ring is predicted gaze, a cross recorded gaze.</p>"
    for name, runs in groups.items():
        for heading, clips in best_and_worst(results, runs[0]).items():
            yield f'<h4>{heading}: {escape(name.split(" + ")[0])}</h4><div class="grid clips">'
            for clip in clips:
                source = _data_url("video/mp4", clip.mp4)
                yield (
                    f'<figure><video controls muted loop src="{source}"></video>'
                    f"<figcaption>{escape(clip.name)}<br>{escape(clip.caption)}</figcaption></figure>"
                )
            yield "</div>"


def _confusions(results: Results, groups: Groups) -> Iterator[str]:
    classes = results.data.index.classes["action"]
    counts = {name: results.confusion(runs) for name, runs in groups.items()}
    if counts:
        yield "<h3>Confusion matrices</h3>"
        yield _plots({name: plot_confusion(each, classes, name) for name, each in counts.items()})
    pair = dict(list(counts.items())[:2])
    if len(pair) == 2 and (shown := most_differing(*pair.values())):
        yield f"<h4>The classes that differ most between {escape(' and '.join(pair))}</h4>"
        yield _plots(
            {name: plot_confusion(each, classes, name, shown) for name, each in pair.items()}
        )
