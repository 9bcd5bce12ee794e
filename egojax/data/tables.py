"""Tables with a header, as trackers write them and as people save them again."""

from __future__ import annotations

import csv
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from egojax.data.text import read_sheets
from egojax.errors import UserError, first_line

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_HEAD_BYTES, _HEAD_LINES = 2**16, 200
_BLANK = " \t,;|\"'"
_NO_NUMBER = pa.array(["", "nan", "na", "n/a", "null", "none", "-", "#n/a"])
# Hours, minutes, seconds, and a fraction. Four fields with two digits last would be a timecode.
_CLOCK = r"^(?:(?:(?P<h>\d+):)?(?P<m>\d+):)?(?P<s>\d+)(?:[.,](?P<part>\d*)|:(?P<ms>\d{3}))?$"
_TIME_UNITS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|millis|milliseconds?",
    "us": r"[u\u03bc]s|[u\u03bc]secs?|micros|microseconds?",
    "ns": r"ns|nsecs?|nanos|nanoseconds?",
}


def plain_name(text: str) -> str:
    """`Gaze X [px]` and `gaze_x_px` are both `gaze x px`."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def time_unit_of(name: str) -> str | None:
    """Returns `s`, `ms`, `us` or `ns`, if a column's plain name ends in that unit."""
    ends = r"(?:.* |.*time|.*stamp)?(?:{})"
    units = (unit for unit, words in _TIME_UNITS.items() if re.fullmatch(ends.format(words), name))
    return None if name.endswith(("times", "stamps")) else next(units, None)


@dataclasses.dataclass(frozen=True)
class Header:
    """The line of a table that names its columns.

    Attributes:
        line: Counted from 0.
        names: In plain form.
        titles: The names as they are written.
        text: The whole table, in UTF-8.
    """

    path: Path
    line: int
    separator: str
    names: list[str]
    titles: list[str]
    text: bytes = dataclasses.field(repr=False)

    def title(self, name: str) -> str:
        return self.titles[self.names.index(name)]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def read(self, *names: str | None) -> Table:
        """Those of the columns that are not None. An error unless each is there once."""
        for name in filter(None, names):
            if (count := self.names.count(name)) != 1:
                raise UserError(f"{self.path}: has {count} columns named {name!r}; it needs one")
        # The first column tells a row whose cells were cleared from an empty one.
        places = sorted({0, *(self.names.index(name) for name in names if name)})
        table = self._parse([str(place) for place in places])
        columns = {
            self.names[int(k)]: pc.utf8_trim_whitespace(table[k]) for k in table.schema.names
        }
        sizes = [pc.binary_length(column).to_numpy() for column in columns.values()]
        sizes[0] = sizes[0] * ~pc.starts_with(columns[self.names[0]], "#").to_numpy()  # A comment.
        if not (kept := np.any(sizes, 0)).any():
            raise UserError(f"{self.path}: has a header but no rows")
        return Table(self, {name: column.filter(kept) for name, column in columns.items()})

    def _require_closed_quotes(self, data: bytes) -> None:
        """One that is left open would take the rows below it into its cell."""
        if b'"' in data:
            cell = rb'(?:^|%s)"(?:[^"]|"")*+("?)' % re.escape(self.separator.encode())
            for number, line in enumerate(data.splitlines()[self.line :], self.line + 1):
                if b'"' in line and not all(re.findall(cell, line)):
                    raise UserError(
                        f"{self.path}, line {number}: a quote is not closed on its line; "
                        "remove it, or the line break in that cell"
                    )

    def _parse(self, places: list[str]) -> pa.Table:
        data, problems = self.text, []

        def on_other_width(row: Any) -> str:
            if _holds_no_data(row.text):
                return "skip"
            problems.append(row)
            return "error"

        start = len(b"".join(data[:_HEAD_BYTES].splitlines(keepends=True)[: self.line]))
        self._require_closed_quotes(data)
        # The reader keeps only what it is asked for, and so takes a fraction of `csv`'s time.
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(memoryview(data + b"\n" * (data[-1:] != b"\n"))[start:]),
                pyarrow.csv.ReadOptions(
                    use_threads=False, skip_rows=1, column_names=[*map(str, range(len(self.names)))]
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, invalid_row_handler=on_other_width
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=places, column_types=dict.fromkeys(places, pa.string())
                ),
            )
        except pa.ArrowInvalid as error:
            if problems:
                text = problems[0].text.encode()
                line = next((i for i, x in enumerate(data.splitlines(), 1) if x == text), "?")
                raise UserError(
                    f"{self.path}, line {line}: has {problems[0].actual_columns} columns where "
                    f"the header has {len(self.names)}; mend that row, or restore the original"
                ) from None
            if "Empty CSV" in str(error):
                raise UserError(f"{self.path}: has a header but no rows") from None
            raise UserError(
                f"{self.path}: cannot be read ({first_line(error)}); save it as CSV in UTF-8"
            ) from None


def _holds_no_data(line: str) -> bool:
    return line.strip(_BLANK)[:1] in ("", "#")


def find_header(
    path: Path, fits: Callable[[list[str]], object], sheets: list[bytes] | None = None
) -> Header | None:
    """Returns the first line whose names fit, below any title, with any separator.

    Args:
        sheets: What `read_sheets` returned for the file, if it has been read already.
    """
    headers = (_header_of(path, text, fits) for text in sheets or read_sheets(path))
    if len(found := [header for header in headers if header]) > 1:
        raise UserError(f"{path}: has such a table on {len(found)} sheets; keep one of them")
    return found[0] if found else None


def _header_of(path: Path, text: bytes, fits: Callable[[list[str]], object]) -> Header | None:
    lines = text[:_HEAD_BYTES].splitlines()[:_HEAD_LINES]
    for number, line in enumerate(each.decode(errors="ignore") for each in lines):
        separator = max(",\t;|", key=line.count)
        titles = [title.strip() for title in next(csv.reader([line], delimiter=separator), [])]
        if fits(names := [plain_name(title) for title in titles]):
            return Header(path, number, separator, names, titles, text)
    return None


class Table:
    """Columns by name. Each method refuses a cell that it cannot read, and names its line."""

    def __init__(self, header: Header, columns: dict[str, pa.ChunkedArray]) -> None:
        self.path, self._header, self._columns = header.path, header, columns

    def require(self, good: Bool[np.ndarray, "rows"] | Sequence[bool], name: str, why: str) -> None:
        if np.all(good):
            return
        row = int(np.argmin(good))
        lines = enumerate(self._header.text.splitlines(), 1)
        below = itertools.islice(lines, self._header.line + 1, None)
        numbers = (i for i, line in below if not _holds_no_data(line.decode()))
        value = self._columns[name][row].as_py()[:40]
        line = next(itertools.islice(numbers, row, None), "?")
        raise UserError(f"{self.path}, line {line}: {name} is {value!r}, {why}")

    def text(self, name: str) -> list[str]:
        return [unicodedata.normalize("NFC", cell) for cell in self._columns[name].to_pylist()]

    def labels(self, name: str) -> tuple[list[str], Int[np.ndarray, "rows"]]:
        """Returns a column's distinct cells, and which of them each row has."""
        coded = pc.dictionary_encode(self._columns[name]).combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    def filled(self, name: str) -> Bool[np.ndarray, "rows"]:
        return ~pc.is_in(pc.utf8_lower(self._columns[name]), _NO_NUMBER).to_numpy()

    def numbers(self, name: str, optional: bool = False) -> Float[np.ndarray, "rows"]:
        """With a decimal point or comma. If `optional`, an empty cell is NaN."""
        filled = self.filled(name)
        self.require(filled | optional, name, "and must be a number")
        cells = pc.if_else(filled, self._columns[name], "nan")
        # A point is only in doubt where the separator shows that the comma may be decimal.
        mark = "," if self._header.separator == "," else "[.,]"
        if (marked := self.matches(name, mark)).any():
            grouped = self.matches(name, rf"^-?[1-9]\d{{0,2}}{mark}\d{{3}}$")
            small = self.matches(name, r"^-?\d{1,3}$")
            if (grouped == marked).all() and small.any() and (grouped | small | ~filled).all():
                why = "which could have thousands or decimals; save it with no thousands mark"
                self.require(~grouped, name, why)
            cells = pc.replace_substring(cells, ",", ".")
        try:
            values = pc.cast(cells, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            number = self.matches(name, r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$")
            self.require(number | ~filled, name, "which is not a number")
            raise
        self.require((np.abs(values) < 9e18) | ~filled, name, "which is too large")
        if (values > 1e9).any():
            # An exact time can be as short by chance, but then it is alone and has no twin.
            short = self.matches(name, r"^.{1,14}[eE]") & (values > 1e9)
            if short.sum() > len(np.unique(values[short])) or short.all():
                self.require(~short, name, "rounded as spreadsheets do; use the original file")
        return values

    def is_clock(self, name: str) -> bool:
        """Whether a column holds times such as `01:30.5`."""
        return bool(pc.any(pc.match_substring(self._columns[name], ":")).as_py())

    def seconds(self, name: str, optional: bool = False) -> Float[np.ndarray, "rows"]:
        """Reads `mm:ss`, `hh:mm:ss`, or numbers in the unit of the name, by default seconds."""
        if not self.is_clock(name):
            per_second = 1000 ** list(_TIME_UNITS).index(time_unit_of(name) or "s")
            return self.numbers(name, optional) / per_second
        fields = pc.extract_regex(self._columns[name], _CLOCK)
        texts = [pc.struct_field(fields, field) for field in ("h", "m", "s", "part", "ms")]
        hours, minutes, seconds, fraction, milliseconds = (
            pc.cast(pc.binary_join_element_wise(lead, text, ""), pa.float64()).to_numpy()
            for lead, text in zip(("0", "0", "0", "0.", "0."), texts, strict=True)
        )
        good = np.where(self.matches(name, ":"), seconds < 60, seconds >= 0)
        good &= ~self.matches(name, r"^\d+:\d{3}$") & ((hours == 0) | (minutes < 60))
        why = "which is not a time such as 01:30.5 or 0:01:30.5"
        self.require(good | (optional & ~self.filled(name)), name, why)
        return (hours * 60 + minutes) * 60 + seconds + fraction + milliseconds

    def integers(self, name: str) -> Int[np.ndarray, "rows"]:
        """Exact, as nanoseconds need to be."""
        try:
            return pc.cast(self._columns[name], pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            values = self.numbers(name)
        self.require(values % 1 == 0, name, "which is not a whole number")
        return values.astype(np.int64)

    def matches(self, name: str, pattern: str) -> Bool[np.ndarray, "rows"]:
        return pc.match_substring_regex(self._columns[name], pattern).to_numpy()
