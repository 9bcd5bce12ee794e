"""Knowing footage by what it shows, so that a copy is found however it was encoded or trimmed.

A signature follows the coarse layout of light and dark through a video. Two takes of one scene
look alike but never move alike, so only the same movement counts as a match. Footage in which
nothing moves matches only a copy that decodes to the same pixels.
"""

from __future__ import annotations

import array
import base64
import collections
import dataclasses
import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import PIL.Image
from scipy import fft, ndimage, spatial

if TYPE_CHECKING:
    from jaxtyping import Float

    from egojax.data.frames import Frame

    Curve = Float[np.ndarray, "samples waves"]
    Windows = Float[np.ndarray, "windows samples waves"]

# Datasets and saved models hold signatures, so this group is part of their formats.
_RATE = 6  # Samples a second.
_BLUR = 0.125  # Seconds. Blurred in time, a curve can be read between its samples.
_MARGIN = 0.25  # Seconds that are left off each end, where the blur would depend on the cut.
_CELLS = 16
# Half-waves down and across. Longer ones respond to an encoder's drift more than to movement.
_WAVES = np.array([(0, 4), (4, 0), (2, 3), (3, 2), (1, 5), (5, 1), (3, 4), (4, 3)])
_STEPS = 400  # That the picture's contrast is divided into.
_LEAST_CONTRAST = 4.0  # Grey levels.

_WINDOW = 6  # Samples that are compared at a time.
_PHASES = 8  # Alignments that are tried from one sample to the next.
_NOISE = 1.5  # Steps that encoding alone can add.
_LAYOUT_CHANGE = 0.06 * _STEPS  # That another colour matrix or gamma can cause.
# Shares of the movement. On real footage, copies differ by 0.1 and other moments by over 0.4.
_MISMATCH, _BRIEF_MISMATCH = 0.25, 0.7
_LEAST_EXCERPT = 3 * _RATE  # Samples, in a match that ends before either video does.
_MOST_TRIED = 8


@dataclasses.dataclass(frozen=True)
class Signature:
    """What a video shows. `str` gives it as text, of about 3 kB a minute, and `parse` reads that.

    Attributes:
        seconds: Its length.
        opening: A digest of its first picture, or empty if that is blank.
        plain_aspect: Its width over its height if it shows little but a plain ground, or else 0.
            So little can agree by chance, and a copy must then have that shape too.
        curve: A few spatial frequencies of its pictures, over time.
    """

    seconds: float
    opening: str
    plain_aspect: float
    curve: Curve

    def __str__(self) -> str:
        changes = np.diff(self.curve, axis=0, prepend=0).astype("<i2")
        # With the sign in the lowest bit, the high bytes compress to almost nothing.
        planes = ((changes << 1) ^ (changes >> 15)).view(np.uint8).reshape(-1, 2).T
        packed = base64.b64encode(zlib.compress(planes.tobytes())).decode()
        return f"{self.seconds:.3f} {self.opening} {self.plain_aspect:.3g} {packed}"

    @classmethod
    def parse(cls, text: str) -> Signature:
        seconds, opening, aspect, packed = text.split(" ")
        low, high = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "u1").reshape(2, -1)
        folded = low + 256 * high.astype(int)
        changes = ((folded >> 1) ^ -(folded & 1)).reshape(-1, len(_WAVES))
        return cls(float(seconds), opening, float(aspect), changes.cumsum(0).astype(np.float32))


class Signer:
    """Makes a signature from frames that are being decoded anyway."""

    def __init__(self) -> None:
        self._times, self._layouts = array.array("d"), array.array("f")
        self._opening, self._end, self._aspect, self._plain = "", 0.0, 0.0, 0

    def add(self, frame: Frame, converted: bool = True) -> None:
        """Takes every frame in turn, and looks at few of those that are not yet `converted`."""
        self._end = frame.time
        if self._times and frame.time - self._times[-1] < (0.075 if converted else 0.11):
            return
        image = frame.rgb()
        rows = np.ascontiguousarray(image[:: max(len(image) // 128, 1)])
        grey = PIL.Image.fromarray(rows).convert("L")
        cells = np.asarray(grey.resize((_CELLS, _CELLS), PIL.Image.Resampling.BILINEAR), float)
        ordered, contrast = np.sort(cells, None), cells.std()
        if not self._times and contrast > _LEAST_CONTRAST:
            self._opening = hashlib.sha256(grey.tobytes()).hexdigest()[:16]
        self._aspect = image.shape[1] / len(image)
        self._plain += int(ordered[3 * cells.size // 4] - ordered[cells.size // 4] < 2)
        waves = fft.dctn(cells, norm="ortho")[*_WAVES.T] / _CELLS
        self._times.append(frame.time)
        self._layouts.extend(waves * _STEPS / max(contrast, _LEAST_CONTRAST))

    def signature(self) -> Signature:
        fine = _RATE * _PHASES
        moments, margin = np.arange(int(self._end * fine) + 1) / fine, round(_MARGIN * fine)
        columns = (
            ndimage.gaussian_filter1d(np.interp(moments, self._times, column), _BLUR * fine)
            for column in np.reshape(self._layouts, (-1, len(_WAVES))).T
        )
        curve = np.stack([column[margin:-margin:_PHASES].round() for column in columns], 1)
        plain_aspect = self._aspect * (2 * self._plain > len(self._times))
        return Signature(self._end, self._opening, plain_aspect, curve.astype(np.float32))


def signature_of(frames: Iterable[Frame]) -> Signature:
    signer = Signer()
    for frame in frames:
        signer.add(frame)
    return signer.signature()


class Shared(NamedTuple):
    """Seconds `start` to `stop` of a video, which another shows `shift` seconds later.

    `video` and `other` are places in the two lists that were compared. At a cut within an edited
    video, the stretch can be up to a second too long.
    """

    video: int
    other: int
    start: float
    stop: float
    shift: float

    def turned(self) -> Shared:
        """Returns the same footage as the other video has it."""
        video, other, start, stop, shift = self
        return Shared(other, video, start + shift, stop + shift, -shift)


def shared_footage(
    videos: Sequence[Signature], others: Sequence[Signature] | None = None
) -> list[Shared]:
    """Finds the footage that `videos` share with `others`, or else with one another.

    It looks each moment up in a tree, and never compares all pairs. Of a video that has many
    copies, it finds some.
    """
    among_themselves, others = others is None, videos if others is None else others
    by_opening = collections.defaultdict(list)
    for place, other in enumerate(others):
        if other.opening:
            by_opening[other.opening, len(other.curve)].append(place)
    search, shared = _Search(others), []
    for place, video in enumerate(videos):
        itself = place if among_themselves else -1
        twins = [
            twin
            for twin in by_opening[video.opening, len(video.curve)][:_MOST_TRIED]
            if twin != itself and (np.abs(video.curve - others[twin].curve) < _NOISE).all()
        ]
        shared += [Shared(place, twin, 0, video.seconds, 0) for twin in twins]
        for match, shift in search.alignments(video.curve, {itself, *twins}):
            aspects = video.plain_aspect, others[match].plain_aspect
            if all(aspects) and max(aspects) > 1.05 * min(aspects):
                continue
            spans = _matching_spans(video.curve, others[match].curve, shift)
            shared += [Shared(place, match, *span, shift / _RATE) for span in spans]
    return shared


def _between_samples(curve: Curve, places: Float[np.ndarray, "places"]) -> Curve:
    return np.stack([ndimage.map_coordinates(c, [places], mode="nearest") for c in curve.T], 1)


def _windows(curve: Curve) -> Windows:
    return curve[np.arange(len(curve) - _WINDOW + 1)[:, None] + np.arange(_WINDOW)]


def _movement(samples: Windows | Curve) -> Float[np.ndarray, "..."]:
    return np.sqrt(samples.var(-2).mean(-1))


class _Search:
    """Looks up a second of movement among all those of many videos."""

    def __init__(self, videos: Sequence[Signature]) -> None:
        keys, places = [np.empty((0, 3 * len(_WAVES)))], [np.empty((0, 2), int)]
        for number, video in enumerate(videos):
            moving = np.flatnonzero(_movement(windows := _windows(video.curve)) > _NOISE)
            keys.append(self._keys(windows[moving]))
            places.append(np.stack([np.full_like(moving, number), moving], 1))
        self._tree, self._places = spatial.KDTree(np.concatenate(keys)), np.concatenate(places)

    @staticmethod
    def _keys(windows: Windows) -> Float[np.ndarray, "windows key"]:
        """Returns the layout and the direction of its change, scaled so that a copy is within 1."""
        change = fft.dct(windows, axis=1)[:, 1:3].reshape(-1, 2 * len(_WAVES))
        direction = change / (np.linalg.norm(change, axis=1, keepdims=True) + 1e-6)
        return np.hstack([windows.mean(1) / (2 * _LAYOUT_CHANGE), direction / (2 * _MISMATCH)])

    def alignments(self, curve: Curve, ignored: set[int]) -> Iterator[tuple[int, float]]:
        """Yields videos that may hold part of the curve, each with its shift in samples."""
        if len(curve) < _WINDOW:
            return
        starts = np.arange((len(curve) - _WINDOW) * _PHASES + 1)
        starts = starts[starts // _PHASES % 3 == 0]  # Twice a second, at every alignment.
        places = starts[:, None] / _PHASES + np.arange(_WINDOW)
        windows = _between_samples(curve, places.ravel()).reshape(*places.shape, -1)
        moving = _movement(windows) > _NOISE
        keys = self._keys(windows[moving])
        # A rough search is far quicker, and a copy has many moments to be found by.
        distances, rows = self._tree.query(keys, _MOST_TRIED, eps=9, distance_upper_bound=1)
        near = distances < 1
        others, found_at = self._places[rows[near]].T
        shifts = found_at * _PHASES - starts[moving][np.nonzero(near)[0]]
        votes: dict[tuple[int, int], float] = collections.defaultdict(float)
        for other, shift, distance in zip(others, shifts, distances[near], strict=True):
            if other not in ignored:
                votes[int(other), int(shift)] += 1 / (distance + 0.1)
        tried: dict[int, list[int]] = collections.defaultdict(list)
        most = _MOST_TRIED + len(curve) // (10 * _RATE)  # An edited video has many pieces.
        for other, shift in sorted(votes, key=votes.__getitem__, reverse=True):
            if len(tried[other]) < most and all(abs(shift - s) > _PHASES for s in tried[other]):
                tried[other].append(shift)
                yield other, shift / _PHASES


def _matching_spans(curve: Curve, other: Curve, shift: float) -> Iterator[tuple[float, float]]:
    """Yields the stretches, in seconds, that never differ by much and overall differ by little."""
    places = np.arange(len(curve))
    places = places[(places + shift > -0.5) & (places + shift < len(other) - 0.5)]
    difference = curve[places] - _between_samples(other, places + shift)
    differences, movement = _windows(difference), _movement(_windows(curve[places]))
    alike = _movement(differences) < np.maximum(_BRIEF_MISMATCH * movement, _NOISE)
    alike &= np.abs(differences.mean(1)).max(1) < _LAYOUT_CHANGE + movement
    edges = np.flatnonzero(np.diff(alike, prepend=False, append=False)).reshape(-1, 2)
    for first, stop in (edges + np.array([0, _WINDOW - 1])).tolist():
        if stop - first < min(len(places), _LEAST_EXCERPT):
            continue
        # Where it ends before the videos do, its last samples may lie beyond a cut.
        inner = slice(first + 3 * (first > 0), stop - 3 * (stop < len(places)))
        moved, mismatch = _movement(curve[places[inner]]), _movement(difference[inner])
        # The end of one video can agree with the start of another by chance, if only briefly.
        weight = min((stop - first) / min(_LEAST_EXCERPT, len(curve), len(other)), 1)
        if moved > _NOISE and mismatch < weight * _MISMATCH * moved:
            yield float(places[first] / _RATE), float(places[stop - 1] + 1) / _RATE + 2 * _MARGIN
