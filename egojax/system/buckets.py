"""Paths that may be `gs://`, and copying folders to and from a bucket.

Orbax and ArrayRecord's writer only ever see local folders. The first would bring two more
clients, each with its own search for credentials, and the second cannot write to a bucket.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from egojax.errors import UserError, first_line

PathLike = str | os.PathLike[str]
_SCHEME = "gs://"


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


def delete(folder: Path, first: str = "") -> None:
    """The reverse of `upload`."""
    names = sorted(objects(folder), key=lambda name: name != first)
    with _client(folder) as client:
        for name in names:
            client.rm_file(str(folder / name))


@contextlib.contextmanager
def fetched(folder: Path) -> Iterator[Path]:
    """A local folder itself, or a temporary copy of one in a bucket."""
    if not is_remote(folder):
        yield folder
        return
    names = [name for name in objects(folder) if ".." not in name and name[0] != "/"]
    with tempfile.TemporaryDirectory(prefix="egojax-") as scratch:
        with _client(folder) as client:
            for name in names:
                (copy := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
                client.get_file(str(folder / name), str(copy))
        yield Path(scratch)
