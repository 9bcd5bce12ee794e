"""How an architecture's weights lie in its authors' PyTorch files."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

StateDict = dict[str, np.ndarray]


class Conversion(NamedTuple):
    """From their array to ours, and back."""

    read: Callable[[np.ndarray], np.ndarray]
    write: Callable[[np.ndarray], np.ndarray]


class Source(NamedTuple):
    """Where one of our arrays comes from. Theirs are joined or cut along their first axis.

    Attributes:
        keys: Their arrays that it joins.
        part: Which of how many equal parts of that it is.
        sizes: The lengths of all but the last of `keys`, given the model's settings.
    """

    keys: tuple[str, ...]
    conversion: Conversion
    part: tuple[int, int] = (0, 1)
    sizes: Callable[[Any], list[int]] = lambda module: []

    def read(self, *arrays: np.ndarray) -> np.ndarray:
        which, parts = self.part
        joined = np.concatenate(arrays) if arrays[1:] else arrays[0]
        return self.conversion.read(np.split(joined, parts)[which])

    def write(self, array: np.ndarray, module: Any) -> StateDict:
        pieces = np.split(self.conversion.write(array), np.cumsum(self.sizes(module), dtype=int))
        return dict(zip(self.keys, pieces, strict=True))


@dataclasses.dataclass(frozen=True)
class Layout:
    """Names are matched whole, by regular expressions.

    Attributes:
        rename: A file's state dict, with the keys that `source_of` gives.
        source_of: For a path such as `params/encoder/norm/scale`.
        files: From those keys, the name and contents of each file that the authors' code loads.
        is_starting_point: Whether these keys are those of a backbone that was trained elsewhere.
        dropped: Keys of a starting point, or paths of its import, that may go unused.
        new: Paths that a starting point may leave random.
        new_together: Further paths that it may leave random, if it lacks them all.
        added: Paths that any source may lack, since the model extends the authors'.
    """

    rename: Callable[[StateDict], StateDict]
    source_of: Callable[[str], Source]
    files: Callable[[dict[str, Any]], dict[str, Any]]
    is_starting_point: Callable[[set[str]], bool]
    dropped: str
    new: str
    new_together: str = ""
    added: str = ""


SAME = Conversion(np.asarray, np.asarray)
LINEAR = Conversion(np.transpose, np.transpose)
CONVOLUTION = Conversion(
    lambda array: array.transpose(2, 3, 4, 1, 0), lambda array: array.transpose(4, 3, 0, 1, 2)
)
POINTWISE = Conversion(
    lambda array: array.squeeze((2, 3, 4)).T, lambda array: array.T[..., None, None, None]
)
