"""Writing files and folders so that they appear whole or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from egojax.errors import UserError, first_line
from egojax.system import buckets


class Busy(UserError):
    """Another process holds the lock."""


@contextlib.contextmanager
def staged(target: Path, last: str = "") -> Iterator[Path]:
    """Yields a path beside `target` to write a file or folder at, and renames it on success.

    For a bucket the path is temporary, and a folder's file `last` is uploaded after the others.
    """
    if buckets.is_remote(target):
        with tempfile.TemporaryDirectory(prefix="egojax-") as scratch:
            yield Path(scratch, "draft")
            buckets.upload(Path(scratch, "draft"), target, last)
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with locked(target.with_name(f".{target.name}.lock"), target, unlink=True):
        remove(draft)  # Left by a writer that was killed.
        try:
            yield draft
            if target == Path.cwd():  # Replacing it would leave the user's shell in a deleted one.
                for child in list(draft.iterdir()):
                    child.rename(target / child.name)
            else:
                draft.replace(target)
        finally:
            remove(draft)


@contextlib.contextmanager
def locked(lock_file: Path, guarded: Path, unlink: bool = False) -> Iterator[None]:
    """Keeps out other processes. The system releases the lock if this one dies."""
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise Busy(f"{guarded}: another egojax is writing here; let it finish") from None
    try:
        yield
    finally:
        if unlink:
            lock_file.unlink(missing_ok=True)
        lock.release()


def remove(path: Path) -> None:
    """Deletes a local file or folder, if it is there."""
    if path.is_dir():
        for _ in range(20):  # After a failed save, TensorStore's threads still write for a moment.
            shutil.rmtree(path, ignore_errors=True)
            if not path.exists():
                return
            time.sleep(0.1)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def files_in(folder: Path) -> list[str]:
    """Its entries' names; in a bucket, the names of all files below it. It need not exist."""
    if buckets.is_remote(folder):
        return buckets.objects(folder)
    return [path.name for path in folder.glob("*")]


def require_unused(folder: Path) -> None:
    if folder.is_file() or files_in(folder):
        fix = ", or delete it if its upload was cut short" if buckets.is_remote(folder) else ""
        raise UserError(f"{folder}: already exists and is not an empty folder; choose another{fix}")


@contextlib.contextmanager
def replacing_own(path: Path, overwrite: bool = False) -> Iterator[None]:
    """Guards the writing of a file. It refuses one that egojax did not leave there as it is."""

    def receipt() -> Path:
        return cache_folder() / "written" / digest([str(path.resolve()), file_digest(path)])

    if path.exists() and not (path.is_file() and (overwrite or receipt().exists())):
        raise UserError(f"{path}: already exists; choose another --out, or pass --overwrite")
    yield
    with contextlib.suppress(OSError):  # Without a receipt, the next run only has to ask.
        (written := receipt()).parent.mkdir(parents=True, exist_ok=True)
        written.touch()


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Reads one of egojax's own files, all of which carry a format version."""
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
        version = int(value["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: damaged, or not egojax's ({first_line(error)})") from None
    if version > newest_format:
        raise UserError(f"{path}: has format {version}, from a later egojax; upgrade to read it")
    return value


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def video_digest(path: Path) -> str:
    """Of its size and its two ends: quick on a long video, and the same after a move."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(2**20)
        file.seek(max(size - 2**20, 0))
        return hashlib.sha256(b"%d" % size + head + file.read()).hexdigest()[:16]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "egojax"
