"""Reading the text files that come with datasets, and writing names into tables."""

from __future__ import annotations

import csv
import gzip
import io
import math
import zlib
from pathlib import Path

import charset_normalizer
import python_calamine

from egojax.errors import UserError, first_line

MOST_BYTES = 2**30
WORKBOOKS = (".xlsx", ".xls", ".ods")
# In order of preference. The library's own favourite takes UTF-8's `\u03bcs` for cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_sheets(path: Path) -> list[bytes]:
    """Returns a text file, unzipped, or each sheet of a workbook as CSV. All are in UTF-8."""
    try:
        _require_small(path, path.stat().st_size)
        sheets = _workbook(path) if path.suffix.lower() in WORKBOOKS else [_text(path)]
    except (OSError, EOFError, zlib.error, python_calamine.CalamineError) as error:
        raise UserError(f"{path}: cannot be read ({first_line(error)})") from None
    if any("\0" in sheet for sheet in sheets):
        raise UserError(f"{path}: is not text; if it is the right file, save it as CSV or .xlsx")
    if not (sheets := [sheet for sheet in sheets if sheet and not sheet.isspace()]):
        raise UserError(f"{path}: the file is empty")
    return [sheet.encode() for sheet in sheets]


def _require_small(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{path}: over the 1 GiB limit for a text file; is it the right one?")


def _text(path: Path) -> str:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    _require_small(path, len(data))
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    return str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))


def _workbook(path: Path) -> list[str]:
    sheets = []
    with python_calamine.CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
            sheets.append(text.getvalue())
    return sheets


def _cell(value: object) -> str:
    """A workbook holds every number as a float, and a cell may hold line breaks."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return " ".join(str(value).splitlines())


def read_bytes(path: Path) -> bytes:
    """Returns a text file, or a workbook's first sheet, in UTF-8."""
    return read_sheets(path)[0]


def read_lines(path: Path) -> list[str]:
    """With any line ends."""
    return lines_of(read_bytes(path))


def lines_of(text: bytes) -> list[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8").read().split("\n")


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
