"""A table of results: means over seeds, with bootstrap intervals over recordings."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from egojax.data.dataset import Dataset
from egojax.data.index import Clip
from egojax.errors import UserError
from egojax.evaluation.action_metrics import accuracies, class_counts
from egojax.evaluation.evaluating import evaluate, open_split
from egojax.evaluation.gaze_metrics import gaze_result, paper_for
from egojax.evaluation.intervals import interval, resamplings
from egojax.inference.model import Model, load
from egojax.system.buckets import PathLike
from egojax.system.files import digest, read_json
from egojax.training import run_folder
from egojax.training.defaults import with_run_settings
from egojax.training.logs import METRICS_FILE, Line, read_lines
from egojax.weights.finding import RUN_CONFIG, RUN_FORMAT, locate
from egojax.weights.storage import saved_steps

if TYPE_CHECKING:
    from jaxtyping import Float, Int

MOST_RUNS = 100
METRICS = ("F1 (paper)", "F1 (full)", "Mean class accuracy", "Top-1")
# By dataset, split, and the number of clips that the real split has.
_PUBLISHED = {
    ("egtea", "test_split1", 2022): {
        "GLC, Lai et al.": {"F1 (paper)": 0.448},
        "Gaze attention, Min and Corso": {"Mean class accuracy": 0.6284, "Top-1": 0.6958},
    },
    ("ego4d", "test", 5202): {"GLC, Lai et al.": {"F1 (paper)": 0.431}},
}


class Figure(NamedTuple):
    """A mean over seeds, its 95% interval over recordings, and the seeds' standard deviation."""

    mean: float
    low: float | None = None
    high: float | None = None
    deviation: float | None = None


class Row(NamedTuple):
    """`kind` is `measured`, `baseline` or `published`."""

    name: str
    kind: str
    seeds: int
    figures: dict[str, Figure]


@dataclasses.dataclass(frozen=True)
class Run:
    """`scores` are `evaluate`'s, by clip. Runs of one `recipe` differ only in their seeds."""

    path: PathLike
    recipe: str
    scores: dict[str, Any]
    log: list[Line]

    def predictions(self, clips: list[Clip]) -> Int[np.ndarray, "clips"]:
        return np.array(
            [np.argmax(self.scores["by_clip"]["actions"][c.name]["logits"]) for c in clips]
        )


@dataclasses.dataclass(frozen=True)
class Results:
    """Everything that was scored on one split. `groups` has the runs of each recipe."""

    data: Dataset
    split: str
    groups: list[list[Run]]

    @property
    def clips(self) -> list[Clip]:
        return self.data.clips(self.split)

    def confusion(self, runs: list[Run]) -> Int[np.ndarray, "classes classes"]:
        """True classes in rows, summed over the runs."""
        counts = np.zeros((len(self.data.index.classes["action"]),) * 2, int)
        for run in runs:
            np.add.at(
                counts, ([c.labels["action"] for c in self.clips], run.predictions(self.clips)), 1
            )
        return counts

    def rows(self, names: Sequence[str]) -> list[Row]:
        """For each group under its name, then the baselines and any published figures."""
        rows, baselines = [], dict[str, Row]()
        for name, runs in zip(names, self.groups, strict=True):
            draws = [self._measured(run) for run in runs]
            if horizon := runs[0].scores.get("horizon"):
                name = f"{name}, {horizon:.3g} s ahead"
            rows.append(Row(name, "measured", len(runs), _summarise(draws)))
            if "paper" in runs[0].scores:  # It is fitted and scored in the model's own view.
                prior = _summarise([self._gaze(runs[0], "centre_prior")])
                baselines.setdefault(
                    repr(prior), Row(f"Centre prior, as seen by {name}", "baseline", 0, prior)
                )
            if "top1" in runs[0].scores:
                baselines["actions"] = Row("Commonest action", "baseline", 0, self._commonest())
        if len(priors := [key for key in baselines if key != "actions"]) == 1:
            baselines[priors[0]] = baselines[priors[0]]._replace(name="Centre prior")
        index, measured = self.data.index, {metric for row in rows for metric in row.figures}
        published = _PUBLISHED.get((index.origin, self.split, len(self.clips)), {})
        if any(
            runs[0].scores.get("horizon") for runs in self.groups
        ):  # They estimate present gaze.
            published = {}
        return [
            *rows,
            *baselines.values(),
            *(
                Row(name, "published", 0, {k: Figure(v) for k, v in values.items()})
                for name, values in published.items()
                if measured & values.keys()
            ),
        ]

    def _measured(self, run: Run) -> dict[str, np.ndarray]:
        gaze = self._gaze(run, "model") if "paper" in run.scores else {}
        return gaze | (self._actions(run.predictions(self.clips)) if "top1" in run.scores else {})

    def _gaze(self, run: Run, who: str) -> dict[str, np.ndarray]:
        threshold = run.scores.get(who, run.scores)["full"]["threshold"]
        draws = {}
        paper = paper_for(run.scores["horizon"])
        for protocol, chosen in (("paper", None), ("full", threshold)):
            if not (sums := run.scores["by_clip"]["gaze"][who][protocol]):
                continue
            nothing = np.zeros_like(next(iter(sums.values())))
            draws[f"F1 ({protocol})"] = self._resampled(
                np.array([sums.get(clip.name, nothing) for clip in self.clips]),
                lambda total, at=chosen: (
                    gaze_result(total, at, paper if at is None else "")["f1"]
                    if total[0]
                    else np.nan
                ),  # type: ignore[misc]
            )
        return draws

    def _actions(self, predictions: Int[np.ndarray, "clips"]) -> dict[str, np.ndarray]:
        actions = np.array([clip.labels["action"] for clip in self.clips])
        counts = class_counts(actions, predictions)
        return {
            title: self._resampled(counts, lambda total, key=key: accuracies(total)[key])  # type: ignore[misc]
            for title, key in (("Mean class accuracy", "mean_class_accuracy"), ("Top-1", "top1"))
        }

    def _commonest(self) -> dict[str, Figure]:
        training = self.data.training_clips_for(self.split)
        action = collections.Counter(clip.labels["action"] for clip in training).most_common(1)[0][
            0
        ]
        return _summarise([self._actions(np.full(len(self.clips), action))])

    def _resampled(
        self, by_clip: Float[np.ndarray, "clips sums"], score: Callable[[np.ndarray], float]
    ) -> Float[np.ndarray, "draws"]:
        """The score of all clips, then of each resampling. Every run gets the same resamplings."""
        names, which = np.unique([clip.recording for clip in self.clips], return_inverse=True)
        by_recording = np.zeros((len(names), by_clip.shape[1]))
        np.add.at(by_recording, which, by_clip)
        return np.array([score(total) for total in resamplings(len(names)) @ by_recording])


def _summarise(seeds: list[dict[str, np.ndarray]]) -> dict[str, Figure]:
    figures = {}
    for metric in seeds[0]:
        draws = np.array([seed[metric] for seed in seeds])
        mean, (low, high) = float(draws[:, 0].mean()), interval(draws.mean(0)) or (None, None)
        figures[metric] = Figure(
            mean, low, high, float(draws[:, 0].std(ddof=1)) if seeds[1:] else None
        )
    return figures


def collect_results(
    paths: Sequence[PathLike],
    data_dir: PathLike,
    dataset: str | None = None,
    split: str | None = None,
    allow_overlap: bool = False,
) -> list[Results]:
    """Scores each model, once all are known to fit their data."""
    if not 1 <= len(paths) <= MOST_RUNS:
        raise UserError(f"{len(paths)} runs were given; give 1 to {MOST_RUNS}")
    places, seen = [], dict[str, PathLike]()
    repeats: collections.Counter[tuple[str, int]] = collections.Counter()
    for path in paths:
        model = load(path)
        if model.fingerprint in seen:
            raise UserError(f"{path}: is the same model as {seen[model.fingerprint]}; give it once")
        seen[model.fingerprint] = path
        data, scored = open_split(model, data_dir, dataset, split, allow_overlap)
        recipe, seed = _recipe(locate(path), model)
        # A seed that comes again marks another experiment, such as one from another start.
        repeats[recipe, seed] += 1
        places.append((data.index.name, scored, f"{recipe} {repeats[recipe, seed]}"))
    runs: dict[tuple[str, str], dict[str, list[Run]]] = collections.defaultdict(dict)
    for path, (name, scored, recipe) in zip(paths, places, strict=True):
        scores = evaluate(
            path, data_dir=data_dir, dataset=name, split=scored, allow_overlap=True, by_clip=True
        )
        run = Run(path, recipe, scores, read_lines(locate(path) / METRICS_FILE))
        runs[name, scored].setdefault(recipe, []).append(run)
    return [
        Results(Dataset(data_dir, name), scored, [*groups.values()])
        for (name, scored), groups in runs.items()
    ]


def _recipe(path: Path, model: Model) -> tuple[str, int]:
    """With the seed. A run that is not finished, or a lone model, is grouped with no other."""
    if not saved_steps(path) or not (path / RUN_CONFIG).is_file():
        return model.fingerprint, 0
    config = flatten_dict(with_run_settings(read_json(path / RUN_CONFIG, RUN_FORMAT)), sep=".")
    if max(saved_steps(path), default=0) != config["run.steps"]:
        return model.fingerprint, 0
    # Each seed may start from its own model, but of the same kind.
    config["run.init"] = (
        [(seen.dataset, seen.split) for seen in model.config.trained_on],
        bool(config["run.init"]),
    )
    same = {k: v for k, v in config.items() if k not in {"seed", *run_folder.HARMLESS}}
    return digest(same), config["seed"]
