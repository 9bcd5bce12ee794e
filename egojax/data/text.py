"""Reading the text files that come with datasets, and writing names into tables."""

from __future__ import annotations

import codecs
import gzip
import io
import zlib
from pathlib import Path

from egojax.errors import UserError, first_line

MOST_BYTES = 2**30


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """All of a text file or its first `most` bytes, unzipped, less any byte-order mark."""
    too_large = UserError(f"{path}: over the 1 GiB limit for a text file; is it the right one?")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise too_large
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(most or MOST_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({first_line(error)})") from None
    if len(data) > MOST_BYTES:
        raise too_large
    if not data or data.isspace():
        raise UserError(f"{path}: the file is empty")
    if b"\0" in data:
        raise UserError(f"{path}: is not UTF-8 text; if it is the right file, save it as UTF-8")
    return data


def read_lines(path: Path) -> list[str]:
    """With any line ends."""
    # Header comments hold names in any code page; the fields that are read are ASCII.
    return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8", "replace").read().split("\n")


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
