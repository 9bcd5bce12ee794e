"""Tables that say where a module's weights lie in its authors' files."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

StateDict = dict[str, np.ndarray]
OUTSIDE_ENCODER = r"(?!\w+/encoder/).*"


class Conversion(NamedTuple):
    """From their array to ours, and for `export --torch` back."""

    read: Callable[[np.ndarray], np.ndarray]
    write: Callable[[np.ndarray], np.ndarray] = np.asarray


class Source(NamedTuple):
    """Where one of our arrays comes from. Theirs are joined or cut along their first axis.

    Attributes:
        keys: Their arrays that it joins.
        part: Which of how many equal parts of that it is.
        sizes: The lengths of all but the last of `keys`, given the encoder, unless all are equal.
    """

    keys: tuple[str, ...]
    conversion: Conversion
    part: tuple[int, int] = (0, 1)
    sizes: Callable[[Any], list[int]] = lambda encoder: []

    def read(self, *arrays: np.ndarray) -> np.ndarray:
        which, parts = self.part
        joined = np.concatenate(arrays) if arrays[1:] else arrays[0]
        return self.conversion.read(np.split(joined, parts)[which])

    def write(self, array: np.ndarray, encoder: Any) -> StateDict:
        ends = np.cumsum(self.sizes(encoder), dtype=int).tolist() or len(self.keys)
        return dict(zip(self.keys, np.split(self.conversion.write(array), ends), strict=True))


@dataclasses.dataclass(frozen=True)
class WeightTable:
    """How to convert pretrained weights. Its patterns are regular expressions, matched whole.

    Attributes:
        source_of: Finds a path such as `params/encoder/norm/scale`, or returns None.
        rename: Gives a file's state dict the keys that `source_of` uses.
        files: From those keys, the name and contents of each file that the authors' code loads.
        is_starting_point: Tells from the keys whether a file holds only a backbone.
        is_generic: Tells whether that backbone has seen no first-person dataset.
        dropped: Keys of a starting point, or paths of its import, that may go unused.
        new: Paths that a starting point may leave random.
        new_together: Further paths that it may leave random, if it lacks them all.
        kept_together: Paths and keys that all start anew, unless the source has just the same ones.
        resized: Paths of position embeddings that a starting point may have for another grid.
        added: Paths that any source may lack, since the model extends the authors'.
    """

    source_of: Callable[[str], Source | None] = lambda path: None
    rename: Callable[[StateDict], StateDict] = dict
    files: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    is_starting_point: Callable[[set[str]], bool] = lambda keys: True
    is_generic: Callable[[set[str]], bool] = lambda keys: True
    dropped: str = ""
    new: str = ""
    new_together: str = ""
    kept_together: str = ""
    resized: str = ""
    added: str = OUTSIDE_ENCODER


Rule = tuple[str, str, Conversion]


def by_rules(*rules: Rule) -> Callable[[str], Source | None]:
    """Makes a table's `source_of`.

    Args:
        rules: Each has a pattern for our path after `params/` or `batch_stats/`, their key, and the
            conversion. The key may refer to the pattern's groups. Keys that spaces separate are
            joined. The first rule that matches is used.
    """

    def source_of(path: str) -> Source | None:
        for pattern, keys, conversion in rules:
            if match := re.fullmatch(pattern, path.partition("/")[2]):
                return Source(tuple(match.expand(keys).split()), conversion)
        return None

    return source_of


def linear_rules(ours: str, *theirs: str) -> list[Rule]:
    """Returns the rules of a linear layer, which may join several of theirs."""
    return [
        (f"{ours}/{leaf}", " ".join(f"{name}.{end}" for name in theirs), conversion)
        for leaf, end, conversion in (("kernel", "weight", LINEAR), ("bias", "bias", SAME))
    ]


def norm_rules(ours: str, theirs: str) -> list[Rule]:
    """Returns the rules of a LayerNorm."""
    return [(f"{ours}/scale", f"{theirs}.weight", SAME), (f"{ours}/bias", f"{theirs}.bias", SAME)]


SAME = Conversion(np.asarray)
LINEAR = Conversion(np.transpose, np.transpose)
CONVOLUTION = Conversion(
    lambda array: array.transpose(2, 3, 4, 1, 0), lambda array: array.transpose(4, 3, 0, 1, 2)
)
POINTWISE = Conversion(
    lambda array: array.squeeze((2, 3, 4)).T, lambda array: array.T[..., None, None, None]
)
