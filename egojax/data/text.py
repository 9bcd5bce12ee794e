"""Reading the text files that come with datasets."""

from __future__ import annotations

from pathlib import Path

from egojax.errors import UserError, first_line

MOST_BYTES = 2**30


def read_lines(path: Path) -> list[str]:
    """With any line ends, and with or without a byte-order mark."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path}: over the 1 GiB limit for a text file; is it the right one?")
        # Header comments hold names in any code page; the fields that are read are ASCII.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({first_line(error)})") from None
    if not text.strip():
        raise UserError(f"{path}: the file is empty")
    if "\0" in text:
        raise UserError(f"{path}: is not UTF-8 text; if it is the right file, save it as UTF-8")
    return text.split("\n")
