"""What a table says about each row: whether it is a gaze sample, is valid, and of which event."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from egojax.data.gaze import Event
from egojax.data.tables import Table, plain_name
from egojax.data.trackers.samples import LEAST_CONFIDENCE
from egojax.errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

    from egojax.data.trackers.columns import Columns

    Rows = Bool[np.ndarray, "rows"]

# Whole labels only, since an action such as `closed the door` is no loss of gaze.
_GAZE = r"(?:(?:eyes?|gaze|pupil|track|tracking|signal|data|sample|\d) ?)*"
_LOSS = (
    rf".*blink.*|{_GAZE}(?:lost|loss|not ?(?:found|tracked|valid)|invalid|missing|untracked|noise"
    rf"|no ?(?:data|gaze|signal|eyes?)|closed) ?{_GAZE}"
)
_MARKER = -1  # Text that is no eye movement, such as `trial_start`.
_EVENTS = {
    r"(?:fix|fixa|fixations?|visual intake)(?: \d+)?": Event.FIXATION,
    r"(?:sacc?|saccades?)(?: \d+)?": Event.SACCADE,
    _LOSS: Event.UNTRACKED,
    r"|unknown|unclassified|out of frame|(?:smooth )?pursuit|pso|none|nan?|n a": Event.UNKNOWN,
}
_FLAGS = {
    r"true|t|yes|y|valid|ok|good|high|tracked|tracking|found|wahr|vrai": 1,
    r"|false|f|no|n|bad|low|poor|none|null|nan?|n a|falsch|faux": 0,
}
_EYES = ({"left", "l"}, {"right", "r"})


def _meanings(table: Table, name: str, meaning: Callable[[str], Any]) -> np.ndarray:
    labels, rows = table.labels(name)
    return np.array([meaning(label) for label in labels])[rows]


def _look_up(label: str, patterns: dict[str, Any], default: Any) -> Any:
    words = plain_name(label)
    return next((value for key, value in patterns.items() if re.fullmatch(key, words)), default)


def _flags(table: Table, name: str, role: str) -> np.ndarray:
    """Returns each cell as a number. A word for lost gaze is true only in an `invalid` column."""

    def number(label: str) -> float:
        if re.fullmatch(r"-?\d+([.,]\d*)?", label):
            return float(label.replace(",", "."))
        return _look_up(label, _FLAGS | {_LOSS: int(role == "invalid")}, np.nan)

    values = _meanings(table, name, number)
    why = "which is neither true nor false; to leave such a column out, pass --gaze-columns"
    table.require(~np.isnan(values), name, f"{why} {role}=")
    return values


def is_set(table: Table, name: str, role: str = "valid") -> Rows:
    return _flags(table, name, role) > 0


def gaze_rows(table: Table, columns: Columns, has_position: Rows) -> Rows:
    """Other sensors and markers get rows too, which must not hide the samples beside them."""
    for name in columns["sensor"]:
        is_eye = _meanings(table, name, lambda label: bool(re.search("(?i)eye|gaze", label)))
        if is_eye.any():
            return is_eye
    others = [table.filled(name) for name in columns["motion"]]
    others += [_events(table, name) == _MARKER for name in columns["event"]]
    return has_position | ~np.any(others, 0)


def valid_rows(table: Table, columns: Columns, named: dict[str, str], has_position: Rows) -> Rows:
    """Every column must pass a row, but of two eyes' columns, one eye's are enough."""
    verdicts = {name: ~is_set(table, name, "invalid") for name in columns["invalid"]}
    for name in columns["valid"]:
        values = _flags(table, name, "valid")
        verdicts[name] = values > 0
        # Tobii's codes run from 0, which is the best, to 4.
        coded = re.search("validity|status", name) and table.matches(name, r"^\d").any()
        ones = (values[has_position] == 1).mean() >= 0.5 and (values <= 1).all()
        if coded and not ones and name != named.get("valid"):
            raise UserError(
                f"{table.path}: does not say whether 0 in {name!r} is a good sample; pass "
                f"--gaze-columns 'invalid={name},valid=' if it is, or else 'valid={name}'"
            )
    for name in columns["confidence"]:
        in_words = (table.matches(name, r"^\pL") & table.filled(name)).mean() > 0.5
        values = _flags(table, name, "confidence") if in_words else table.numbers(name, True)
        best = np.nanmax(values, initial=1)
        verdicts[name] = ~(values < LEAST_CONFIDENCE * (100 if 10 < best <= 100 else best))

    def passed(other_eye: set[str]) -> Rows:
        own = [rows for name, rows in verdicts.items() if not other_eye & set(name.split())]
        return np.all([has_position, *own], 0)

    eyes = [eye for eye in _EYES if eye & set(columns["x"][0].split())]
    eyes = eyes or [eye for eye in _EYES if eye & set(" ".join(verdicts).split())] or [_EYES[0]]
    return np.any([passed(_EYES[eye is _EYES[0]]) for eye in eyes], 0)


def _events(table: Table, name: str) -> Int[np.ndarray, "rows"]:
    return _meanings(table, name, lambda label: _look_up(label, _EVENTS, _MARKER))


def events_of(table: Table, columns: Columns) -> Int[np.ndarray, "rows"] | Event:
    """Where columns differ, lost gaze comes first, then a fixation, then a saccade."""
    events: Any = Event.UNKNOWN
    for name in columns["event"]:
        own, codes = _events(table, name), table.matches(name, r"^(-?[\d.,]+|\pL{1,2})$")
        codes &= own == _MARKER
        if re.search("type|event|movement", name) and codes.mean() > 0.5:
            why = "a code that could mean a blink; write Fixation, Saccade or Blink, or pass"
            alone = len(table.labels(name)[0]) == 1
            table.require(~codes | alone, name, f"{why} --gaze-columns event=")
        events = np.minimum(events, np.where(own == _MARKER, Event.UNKNOWN, own))
    for role, event in (("fixation", Event.FIXATION), ("saccade", Event.SACCADE)):
        for name in columns[role]:
            numbered = name.endswith("id")  # Such numbers may start at 0.
            during = (
                table.matches(name, r"^\w") & table.filled(name)
                if numbered
                else is_set(table, name, role)
            )
            events = np.minimum(events, np.where(during, event, Event.UNKNOWN))
    return events
