"""Choosing each recording's split, so that no wearer, take or footage is on two sides."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from egojax.data.index import TEST, TRAIN
from egojax.data.raw.annotations import Columns
from egojax.data.raw.recordings import Found
from egojax.data.raw.wearers import wearer_in_path, wearer_in_table
from egojax.data.splitting import joined
from egojax.errors import UserError
from egojax.system.files import digest

LAST_FIFTH = (5, 5)


class Choice(NamedTuple):
    """Each recording's split, and what it went by: `table`, `wearer`, `recording` or `time`."""

    splits: dict[str, str]
    by: str


def name_wearers(found: list[Found], given: Columns) -> dict[str, str]:
    """Returns the wearer of each recording that has one, with one name for each person.

    The table of splits has the last word. Otherwise two recordings have one wearer if their files
    or their paths say so. A name that all share, such as a device's default, yields to the other.
    """
    if "wearer" in given:
        sources = [given["wearer"]]
    else:
        sources = [
            {
                f.recording: name
                for f in found
                if (name := f.wearer or wearer_in_table(f.gaze_file))
            },
            {f.recording: name for f in found if (name := wearer_in_path(f.name))},
        ]
        sources = [s for s in sources if len({*map(_person, s.values())}) > 1] or sources
    first: dict[str, str] = {}
    links = [(r, first.setdefault(_person(name), r)) for s in sources for r, name in s.items()]
    groups, names = joined([r for r, _ in links], links), dict[str, str]()
    for source in sources:
        for recording, name in source.items():
            names.setdefault(groups[recording], name)
    return {recording: names[group] for recording, group in groups.items()}


def _person(name: str) -> str:
    """`P01`, `p1` and `P 1` are one person."""
    return re.sub(r"[\s_-]*(?<!\d)0*(\d+)$", r" \1", name.casefold())


def choose_splits(
    found: list[Found],
    wearers: dict[str, str],
    given: Columns,
    fold: tuple[int, int] = LAST_FIFTH,
    copies: Sequence[tuple[Found, Found]] = (),
) -> Choice:
    """Follows the table, or holds out wearers, or else recordings. A lone recording is `train`.

    Args:
        fold: Which of how many parts is the test split, from 1.
        copies: Pairs of videos that share footage. They stay on one side.
    """
    recordings = list(dict.fromkeys(each.recording for each in found))
    if "split" in given:
        _require_apart(found, wearers, given["split"], copies)
        return Choice({name: given["split"][name] for name in recordings}, "table")
    if len(recordings) < 2:
        return Choice(dict.fromkeys(recordings, TRAIN), "time")
    units = {name: wearers.get(name, "").casefold() or f"recording {name}" for name in recordings}
    by = "wearer" if wearers.keys() & units.keys() else "recording"
    if len(set(units.values())) == 1:
        units, by = {name: name for name in recordings}, "recording"
    groups = joined(units.values(), [(units[a.recording], units[b.recording]) for a, b in copies])
    ordered, (part, parts) = sorted(set(groups.values()), key=digest), fold
    if len(ordered) == 1:
        raise _copied(*next((a, b) for a, b in copies if units[a.recording] != units[b.recording]))
    size, place = max(len(ordered) / parts, 1), parts - part
    if not (held := set(ordered[round(place * size) : round((place + 1) * size)])):
        count = len(ordered)
        raise UserError(
            f"--fold {part}/{parts}: there are only {count} wearers or recordings to hold out; "
            f"give 1/{count} to {count}/{count}"
        )
    return Choice({name: TEST if groups[u] in held else TRAIN for name, u in units.items()}, by)


def _require_apart(
    found: list[Found],
    wearers: dict[str, str],
    splits: dict[str, str],
    copies: Sequence[tuple[Found, Found]],
) -> None:
    for one, other in copies:
        if splits[one.recording] != splits[other.recording]:
            raise _copied(one, other)
    worn: dict[str, dict[str, Found]] = collections.defaultdict(dict)
    for each in (each for each in found if each.recording in wearers):
        worn[wearers[each.recording]].setdefault(splits[each.recording], each)
    for wearer, sides in worn.items():
        if len(sides) > 1 and len(worn) > 1:
            (split, one), (other_split, other) = list(sides.items())[:2]
            raise UserError(
                f"{one.video}: is in {split} and {other.video} in {other_split}, but {wearer} wore "
                "both; give each wearer one split in the table of splits, or correct its wearers"
            )


def _copied(one: Found, other: Found) -> UserError:
    return UserError(
        f"{one.video}: is a copy of {other.video}, or of a part of it, and would test what that "
        "trains; remove one"
    )
