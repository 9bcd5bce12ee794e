"""Who wore the tracker, as its own files, a gaze table or a path name them."""

from __future__ import annotations

import contextlib
import functools
import json
import operator
import re
from pathlib import Path
from typing import Any

from egojax.data.tables import find_header
from egojax.data.text import WORKBOOKS, read_bytes
from egojax.errors import UserError, first_line

_PERSON = r"participant|subj(?:ect)?|wearer|person|observer|user"
WEARER_COLUMN = re.compile(rf"(?:{_PERSON}|pid) ?(?:id|name|code|no|nr|number)?")
_IN_PATH = re.compile(rf"(?:^|[/ _-])((?:{_PERSON}|sub|pp?|vp)[ _-]?\d{{1,4}})(?![^\W_])", re.I)
# The lines of BeGaze's header, and of Pupil Core's user_info.csv.
_IN_LINE = re.compile(rb"^(?:## Subject:|name,)[ \t]*(.*?)\s*?$", re.MULTILINE)
_JSON_FILES = {
    "wearer.json": ("uuid",),  # Neon and Invisible.
    "info.json": ("wearer_id",),  # Those, and Pupil Cloud.
    "meta/participant": ("name",),  # Tobii Pro Glasses 3.
    "participant.json": ("pa_info", "Name"),  # Tobii Pro Glasses 2.
    "recording_info.json": ("participant",),  # glassesTools.
}


class WearerFiles:
    """Reads the files in which trackers name their wearer, each once."""

    def __init__(self, raw: Path) -> None:
        self._raw = raw
        self.of_folder = functools.cache(self._of_folder)
        self._takes = functools.cache(_wearers_of_takes)

    def _of_folder(self, folder: Path) -> str:
        """Returns the wearer that the nearest file in or above the folder names."""
        for name, keys in _JSON_FILES.items():
            with contextlib.suppress(LookupError, TypeError):
                if wearer := functools.reduce(operator.getitem, keys, _json(folder / name)):
                    return str(wearer).strip()
        if (path := folder / "user_info.csv").is_file() and (wearer := _in_line(read_bytes(path))):
            return wearer
        return "" if folder == self._raw else self.of_folder(folder.parent)

    def of_take(self, take: Path) -> str:
        """Returns the participant of an Ego-Exo4D take, from the list beside `takes/`."""
        take = take.absolute()
        return self._takes(take.parent.parent / "takes.json").get(take.name, "")


def _wearers_of_takes(path: Path) -> dict[str, str]:
    takes = (take for take in _json(path) if isinstance(take, dict))
    pairs = ((take.get("take_name"), take.get("participant_uid")) for take in takes)
    return {str(name): f"participant {wearer}" for name, wearer in pairs if wearer is not None}


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path}: should name the wearer, but is damaged ({first_line(error)}); "
            "copy it again, or remove it"
        ) from None


def _in_line(text: bytes) -> str:
    match = _IN_LINE.search(text[:4096])
    return match[1].decode(errors="replace").strip('\t,;" ') if match else ""


def wearer_in_table(path: Path) -> str:
    """Returns the one participant that a gaze table names. Its reader refuses a damaged one."""
    with contextlib.suppress(OSError, UserError):
        with path.open("rb") as file:  # Most tables name nobody, and need not be read whole.
            head = file.read(4096).replace(b"\0", b"")
        if b"## Subject:" in head:
            return _in_line(head)
        packed = path.suffix.lower() in (*WORKBOOKS, ".gz") and path.name.lower() != "gazedata.gz"
        if not (packed or re.search(f"{_PERSON}|pid".encode(), head, re.IGNORECASE)):
            return ""
        header = find_header(path, lambda names: names[2:] and _wearer_columns(names))
        for column in _wearer_columns(header.names) if header else ():
            if header and len(names := set(header.read(column).labels(column)[0]) - {""}) == 1:
                return names.pop()
    return ""


def _wearer_columns(names: list[str]) -> list[str]:
    return [name for name in names if WEARER_COLUMN.fullmatch(name)]


def wearer_in_path(name: str) -> str:
    """Returns `P01` for `P01/walk` or `P01_walk`, and likewise for `subject 3` or `sub-03`."""
    match = _IN_PATH.search(name)
    return match[1] if match else ""
