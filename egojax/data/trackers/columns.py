"""Which column of a table holds what: as `--gaze-columns` says, or else by its name."""

from __future__ import annotations

import re
from pathlib import Path

from egojax.data.tables import Header, find_header
from egojax.data.trackers.samples import ROLES
from egojax.errors import UserError

Columns = dict[str, list[str]]

_AXIS = (
    r"(?:gaze ?)?(?:(?:norm(?:ali[sz]ed)?|pos(?:ition)?|point) ?)*{}"
    r"(?: ?(?:pos|position|coord|coordinate)\b)?(?: (.+))?"
)
_OF_GAZE = (
    r"(?:(?:gaze|eyes?|sample|data|is|in|point|pos|position|tracking|flag|code|id|score|2d"
    r"|left|right|l|r|combined|binocular) ?)*"
)
_NAMES = {
    "x": _AXIS.format("x"),
    "y": _AXIS.format("y"),
    "time": r"(?:.* )?(?:\w*time(?:stamp)?s?|ts|(?:milli|micro|nano)?seconds)(?: .*)?|t(?: \w+)?",
    "frame": r"(?:(?:video|scene|world) ?)?frame ?(?:number|num|no|nr|index|idx|id)?",
    "valid": rf"{_OF_GAZE}(?:valid|validity|tracked|worn|found|detected|status) ?{_OF_GAZE}",
    "invalid": rf"{_OF_GAZE}(?:invalid|blink(?:s|ing)?|lost|missing|track ?loss) ?{_OF_GAZE}",
    "confidence": rf"{_OF_GAZE}(?:confidence|conf|quality) ?{_OF_GAZE}",
    "event": (
        rf"{_OF_GAZE}(?:(?:event|movement|type|label|class|classification|category) ?)+"
        rf"(?:info|name)?{_OF_GAZE}"
    ),
    "fixation": rf"{_OF_GAZE}fixation ?{_OF_GAZE}",
    "saccade": rf"{_OF_GAZE}saccade ?{_OF_GAZE}",
    "sensor": r"sensor(?: name| type)?|category group",
    "motion": r"(?:gyro|accel|magnet)\w* x(?: .*)?",
    "width": r"(?:recording media|video|frame|scene|image) width(?: px)?",
    "height": r"(?:recording media|video|frame|scene|image) height(?: px)?",
}
_HOW_TO_NAME = "--gaze-columns x=NAME,y=NAME,time=NAME (or frame=NAME)"


def _by_role(names: list[str], named: dict[str, str]) -> Columns:
    """A column that is named has that role alone. Naming a time or a frame rules out the other."""
    named = {"time": "", "frame": ""} | named if named.get("time") or named.get("frame") else named
    free = [name for name in names if name not in named.values()]
    found = {role: [n for n in free if re.fullmatch(_NAMES[role], n)] for role in _NAMES}
    return found | {role: [name] if name else [] for role, name in named.items()}


def has_position(names: list[str], named: dict[str, str]) -> bool:
    if len(names) < 2 or not set(filter(None, named.values())) <= set(names):
        return False
    return all(_by_role(names, named)[axis] for axis in "xy")


def find_columns(header: Header, named: dict[str, str]) -> Columns:
    """Returns the columns for each role: one for x and for y, and some for a time or a frame."""
    found = _by_role(header.names, named)
    for role in ("x", "y", "frame"):
        if len(found[role]) > 1:
            raise ask_for_columns(header, f"has {' and '.join(map(repr, found[role]))} for {role}")
    if not (found["time"] or found["frame"]):
        raise ask_for_columns(header, "has no column for the time or the frame")
    return found


def suffix_of(name: str, axis: str) -> str:
    """Returns what follows the axis in a name that was recognised, such as `px`."""
    return ((match := re.fullmatch(_NAMES[axis], name)) and match[1]) or ""


def used(columns: Columns) -> list[str]:
    return [name for role in (*ROLES, "sensor") for name in columns[role]]


def ask_for_columns(header: Header, cause: str) -> UserError:
    titles = ", ".join(repr(title[:60]) for title in header.titles[:200] if title)
    return UserError(f"{header.path}: {cause}; its header is {titles}; pass {_HOW_TO_NAME}")


def not_understood(path: Path, text: bytes, named: dict[str, str]) -> UserError:
    """Takes the line with the most words for the header, since titles and rows have fewer."""
    counts: list[int] = []
    find_header(path, lambda names: counts.append(_words(names)), [text])
    cause = "not a gaze file that egojax knows"
    if not (header := find_header(path, lambda n: _words(n) == max(*counts, 2), [text])):
        return UserError(f"{path}: {cause}; a table needs a header with x, y, and time or frame")
    if missing := [name for name in named.values() if name and name not in header.names]:
        cause = f"has no column named {missing[0]!r}"
    return ask_for_columns(header, cause)


def _words(names: list[str]) -> int:
    return sum(name[:1].isalpha() for name in names)
