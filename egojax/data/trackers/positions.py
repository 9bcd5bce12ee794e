"""A table's x and y as fractions of the frame, less what trackers write for no gaze."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from egojax.data.tables import Table
from egojax.data.trackers.columns import Columns, suffix_of
from egojax.data.trackers.samples import GazeOptions, Scene, from_bottom_left
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

    Points = Float[np.ndarray, "rows 2"]

_UNITS = {r"\b(px|pix)": "pixels", r"\b(norm|frac)": "fractions"}


def read_points(table: Table, columns: Columns) -> Points:
    """Returns x and y in the table's units, with NaN for a number that no gaze has."""
    points = np.stack([table.numbers(columns[axis][0], optional=True) for axis in "xy"], 1)
    lost = ((points[:, 0] == points[:, 1]) & (points[:, 0] <= 0)) | (points == 999).all(1)
    lost |= (np.isin(points, (-99, -999)) | (np.abs(points) >= 9999)).any(1)
    return np.where(lost[:, None], np.nan, points)


def as_fractions(
    table: Table, columns: Columns, points: Points, usable: Bool[np.ndarray, "rows"], scene: Scene
) -> Points:
    path, options = table.path, scene.options
    # A stand-in for no gaze is often one number for both axes, again and again.
    same = points[:, 0] == points[:, 1]
    values, counts = np.unique(points[same, 0], return_counts=True)
    same &= np.isin(points[:, 0], values[counts > 1])
    telling = usable & ~same if (usable & ~same).any() else usable
    if _units(table, columns, points[telling], options) == "pixels":
        if stated := _stated_size(table, columns):
            options.require_agreement(path, size=stated)
        if not (size := stated or options.size or scene.size):
            raise UserError(f"{path}: is in pixels; give its --video, or --gaze-size WxH")
        points = points / size
        if not (stated or options.size) and (cause := _sign_of_another_size(points[telling])):
            raise UserError(
                f"{path}: {cause}, as if its pixels were not the video's {size[0]}x{size[1]}; "
                "pass the size that they are of as --gaze-size WxH, even if it is that one"
            )
    else:
        options.require_agreement(path, size=None)
        if not options.origin:
            raise UserError(
                f"{path}: is in fractions of the frame, which trackers count from the top or from "
                "the bottom; pass --gaze-origin top-left or bottom-left"
            )
    outside = np.asarray(((points < 0) | (points > 1)).any(1))
    if outside[telling].mean() > 0.5:
        raise UserError(
            f"{path}: most of its gaze is outside the frame; check --gaze-units and --gaze-size, "
            "and that it is measured from a corner of the scene video"
        )
    points = np.where(((same & outside) | (points <= -1).any(1))[:, None], np.nan, points)
    return from_bottom_left(points) if options.origin == "bottom-left" else points


def _units(table: Table, columns: Columns, points: Points, options: GazeOptions) -> str:
    path, (x,), (y,) = table.path, columns["x"], columns["y"]
    stated, other = (
        next((units for words, units in _UNITS.items() if re.search(words, name)), None)
        for name in (x, y)
    )
    if stated != other:
        raise UserError(f"{path}: {x!r} and {y!r} do not say the same units; make them")
    unheard_of = not (stated or options.units or options.columns) and suffix_of(x, "x")
    if unheard_of or re.search(r"\b(deg|rad)", f"{x} {y}"):
        raise UserError(
            f"{path}: its column {x!r} is not in pixels or fractions of the scene video; "
            "export the gaze in those, as angles need the camera's calibration, or if it is in "
            "those, pass --gaze-units"
        )
    if stated:
        options.require_agreement(path, units=stated)
    # Only pixels pass 100 and 180, which rules out percentages and degrees.
    low, high = np.percentile(points, [5, 95])
    evident = "pixels" if high > 180 else "fractions" if low >= -0.1 and high <= 1.1 else None
    if not (units := stated or options.units or evident):
        raise UserError(
            f"{path}: its positions, mostly {low:.3g} to {high:.3g}, could be in several units; "
            "pass --gaze-units pixels or fractions, or export them in one of those"
        )
    return units


def _stated_size(table: Table, columns: Columns) -> tuple[int, int] | None:
    if not (columns["width"] and columns["height"]):
        return None
    width, height = (
        int(np.nanmax(table.numbers(columns[side][0], optional=True), initial=0))
        for side in ("width", "height")
    )
    return (width, height) if width and height else None


def _sign_of_another_size(points: Points) -> str | None:
    """Gaze gathers near the middle of a head camera's frame, and another size moves it."""
    beyond, before = (points > 1).sum(0), (points < 0).sum(0)
    # One fixation, or one sweep along a line, can be anywhere.
    scattered = len(points) >= 50 and np.linalg.eigvalsh(np.cov(points.T))[0] > 0.02**2
    middle, most = np.percentile(points, [50, 99], axis=0)
    # People do look below the frame, at their hands, more than they look beside it.
    spills = beyond > np.maximum(np.multiply((0.03, 0.1), len(points)), 3 * before + 4)
    if spills.any() and (scattered or middle.min() > 0.5):
        return f"{(points > 1).any(1).mean():.0%} of its gaze is outside the frame, right or below"
    if scattered and middle.max() < 0.375 and most.max() < 0.7:
        return "all of its gaze is towards the top left of the frame"
    return None
