"""Taking weights from a PyTorch file or a saved model, for `import` and `train --init`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from flax.traverse_util import flatten_dict

from egojax.tasks.spec import ModelSpec
from egojax.weights.fitting import Imported, fit_weights, import_state_dicts
from egojax.weights.storage import find_model, read_model
from egojax.weights.torch_files import read_state_dict


def import_weights(paths: Sequence[Path], spec: ModelSpec, seed: int = 0) -> Imported:
    """From PyTorch files, which are taken to have seen `spec.trained_on`, or one saved model."""
    path, *others = paths
    if others or not path.is_dir():
        return import_state_dicts([(str(p), read_state_dict(p)) for p in paths], spec, seed)
    source, variables = read_model(find_model(path))
    flat = flatten_dict(variables, sep="/")
    trained = {name: array for name, array in flat.items() if name not in source.untrained}
    spec = dataclasses.replace(spec, trained_on=source.trained_on)
    return fit_weights(trained, spec, str(path), seed, starting_point=bool(source.untrained))
