"""How an architecture's weights lie in its authors' PyTorch files."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

StateDict = dict[str, np.ndarray]
Convert = Callable[..., np.ndarray]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Names are matched whole, by regular expressions.

    Attributes:
        rename: A file's state dict, with the keys that `sources_of` gives.
        sources_of: For a path such as `params/encoder/norm/scale`: the keys that it is made from,
            and the function that makes it from their arrays.
        is_starting_point: Whether these keys are those of a backbone that was trained elsewhere.
        dropped: Keys of a starting point, or paths of its import, that may go unused.
        new: Paths that a starting point may leave random.
        new_together: Further paths that it may leave random, if it lacks them all.
    """

    rename: Callable[[StateDict], StateDict]
    sources_of: Callable[[str], tuple[tuple[str, ...], Convert]]
    is_starting_point: Callable[[set[str]], bool]
    dropped: str
    new: str
    new_together: str = ""


def same(array: np.ndarray) -> np.ndarray:
    return array


def linear(array: np.ndarray) -> np.ndarray:
    return array.T


def convolution(array: np.ndarray) -> np.ndarray:
    return array.transpose(2, 3, 4, 1, 0)
