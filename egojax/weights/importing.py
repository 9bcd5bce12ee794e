"""Taking weights from PyTorch files, a saved model or the Hub, for `import` and `train --init`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from flax.traverse_util import flatten_dict

from egojax.system.buckets import PathLike
from egojax.tasks.build import build, weight_table
from egojax.tasks.spec import ModelSpec, TrainingData, numbered_classes
from egojax.weights.finding import find_model, locate, read_model
from egojax.weights.fitting import Imported, fit_weights, import_state_dicts
from egojax.weights.history import history_of
from egojax.weights.torch_files import read_weight_file


def import_weights(
    sources: Sequence[PathLike],
    spec: ModelSpec,
    seed: int = 0,
    new: str = "",
    dataset: TrainingData | None = None,
    assume_dataset: bool = False,
) -> Imported:
    """Fits one model, or the PyTorch files that together hold one, to `spec`.

    Args:
        seed: Of the weights that start at random.
        new: Patterns for weights that do so whatever the source holds.
        dataset: The one that `spec.classes` belong to.
        assume_dataset: Take a file that does not tell its history to have been trained on that.
    """
    path, *others = paths = [locate(source) for source in sources]
    if others or (path.suffix and not path.is_dir()) or path.is_file():
        files = [(each, read_weight_file(each)) for each in paths]
        table, assumed = weight_table(spec), dataset if assume_dataset else None
        history = [entry for each in files for entry in history_of(*each, table, assumed)]
        spec = dataclasses.replace(spec, trained_on=tuple(dict.fromkeys(history)))
        return import_state_dicts([(str(p), file.state) for p, file in files], spec, seed, new)
    source, variables = read_model(find_model(path))
    flat = flatten_dict(variables, sep="/")
    trained = {name: array for name, array in flat.items() if name not in source.untrained}
    if spec.classes and source.classes not in ((), spec.classes):
        unnamed = source.classes == numbered_classes(len(spec.classes))
        latest = [seen.dataset for seen in source.trained_on[-1:]]
        if not (unnamed and dataset and latest == [dataset.dataset]):
            new = ",".join([new, *_sized_by_classes(spec)])
    spec = dataclasses.replace(spec, trained_on=source.trained_on)
    return fit_weights(trained, spec, str(sources[0]), seed, bool(source.untrained), new)


def _sized_by_classes(spec: ModelSpec) -> list[str]:
    """The classifier. It means nothing for other classes, even if they are as many."""
    one_more = dataclasses.replace(spec, classes=(*spec.classes, ""))
    shapes, others = (flatten_dict(build(s).variable_shapes(), sep="/") for s in (spec, one_more))
    return [path for path, leaf in shapes.items() if leaf.shape != others[path].shape]
