"""Paths that may be `gs://`, uploads to a bucket, and claims on a folder there.

Orbax reads and writes a bucket itself. ArrayRecord's writer, logs and exported programs cannot.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import math
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from egojax.errors import UserError, first_line

PathLike = str | os.PathLike[str]
CLAIM_SECONDS = 60.0
_SCHEME, _CLAIMS = "gs://", ".claims"


def is_remote(path: PathLike) -> bool:
    return str(path).startswith(_SCHEME)


def as_path(path: PathLike) -> Path:
    """`Path` alone would take a URL for a local folder, and write there."""
    if is_remote(path):
        from etils import epath

        _reach(str(path).removeprefix(_SCHEME).split("/")[0])
        return cast(Path, epath.Path(path))
    if "://" in str(path) or str(path).startswith("gs:/"):
        raise UserError(f"{path}: give a local path, or gs://BUCKET/FOLDER as text")
    return Path(path)


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


@functools.cache
def _reach(bucket: str) -> None:
    with _client(_SCHEME + bucket) as client:
        client.info(bucket)


@contextlib.contextmanager
def _client(subject: PathLike) -> Iterator[Any]:
    import fsspec

    try:
        client = fsspec.filesystem("gs")
        client.invalidate_cache()  # Another host may have written since.
        yield client
    except ImportError:
        raise UserError(f"{subject}: needs gcsfs; install egojax's `gcs` extra") from None
    except Exception as error:  # gcsfs has classes of its own, and passes on aiohttp's.
        raise UserError(
            f"{subject}: cannot be reached ({type(error).__name__}: {first_line(error)}); "
            "check the bucket's name and your credentials"
        ) from None


def objects(folder: Path) -> list[str]:
    """The names of all files below a folder in a bucket, relative to it."""
    prefix = str(folder).removeprefix(_SCHEME) + "/"
    with _client(folder) as client:
        found = client.find(prefix)
    return [name.removeprefix(prefix) for name in found if not name.endswith("/")]


def upload(source: Path, target: Path, last: str = "") -> None:
    """Copies a file or a folder. A bucket cannot rename, so the file `last` marks it as whole."""
    files = [source] if source.is_file() else [p for p in source.rglob("*") if p.is_file()]
    with _client(target) as client:
        for file in sorted(files, key=lambda file: file == source / last):
            client.put_file(str(file), str(target / file.relative_to(source)))


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Callable[[], None]]:
    """Keeps other jobs out. Yields a check that none took over while this one stood still.

    Each job writes a claim of its own, and then looks for others, so two cannot both go on.
    A claim is renewed until its job ends, and all its times are the bucket's.
    """
    own, ended = folder / _CLAIMS / secrets.token_hex(8), threading.Event()

    def written() -> dict[str, datetime.datetime]:
        with _client(folder) as client:
            found = client.find(str(own.parent), detail=True)
        return {Path(name).name: about["mtime"] for name, about in found.items()}

    def write() -> None:
        with _client(folder) as client:
            client.pipe_file(str(own), b"A job is writing to this run.\n")

    def withdraw(name: str) -> None:
        with _client(folder) as client, contextlib.suppress(FileNotFoundError):
            client.rm_file(str(own.parent / name))

    def check() -> None:
        if own.name not in written():
            raise UserError(f"{folder}: another job took over while this one stood still")

    def renew() -> None:
        while not ended.wait(CLAIM_SECONDS / 4):
            with contextlib.suppress(UserError):  # The next check reports a lasting failure.
                check()
                write()

    write()
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        others = written()
        now = others.pop(own.name)
        for name, then in others.items():
            if (left := CLAIM_SECONDS - (now - then).total_seconds()) > 0:
                raise UserError(
                    f"{folder}: another egojax is writing here; let it finish, or if it was "
                    f"killed, try again in {math.ceil(left)} s"
                )
            withdraw(name)
        yield check
    finally:
        ended.set()
        renewing.join()
        with contextlib.suppress(UserError):  # It expires anyway.
            withdraw(own.name)
