"""A run's logs: JSON lines, the same as TensorBoard events, and a profiler trace."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from egojax.errors import UserError, first_line
from egojax.system import buckets
from egojax.system.files import files_in, staged

METRICS_FILE, VALIDATION_FILE = "metrics.jsonl", "validation.jsonl"
_EVENTS_FOLDER = "tensorboard"
Line = dict[str, Any]


def read_lines(path: Path) -> list[Line]:
    """Without a last line that a kill cut short."""
    try:
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        lines = [json.loads(line) for line in text.split("\n")[:-1] if line.strip()]
        return sorted(lines, key=lambda line: int(line["step"]))
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path}: damaged ({first_line(error)}); mend or delete it") from None


class LogFolder:
    """A bucket cannot append, so its logs are written locally, and copied by `publish`.

    Args:
        check_claim: Raises if another job has the run. `publish` comes before each save, and asks.
    """

    def __init__(self, run: Path, first_step: int, check_claim: Callable[[], None]) -> None:
        self._check_claim = check_claim
        self.run, remote = run, buckets.is_remote(run)
        self._scratch = tempfile.TemporaryDirectory(prefix="egojax-") if remote else None
        self.local = Path(self._scratch.name) if self._scratch else run.absolute()
        # What was logged after the checkpoint will be logged again. A score stays with its model.
        kept = {
            METRICS_FILE: [x for x in read_lines(run / METRICS_FILE) if x["step"] <= first_step],
            VALIDATION_FILE: read_lines(run / VALIDATION_FILE),
        }
        for name in files_in(run / _EVENTS_FOLDER):
            if name.startswith("events."):
                (run / _EVENTS_FOLDER / name).unlink()
        self._events = SummaryWriter(str(self.local / _EVENTS_FOLDER))
        self._published: dict[Path, int] = {}
        for name, lines in kept.items():
            if lines or name == METRICS_FILE:
                with staged(self.local / name) as draft:
                    draft.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
            for line in lines:
                self._add_events(name, line)

    def lines(self, name: str) -> list[Line]:
        return read_lines(self.local / name)

    def append(self, name: str, line: Line) -> None:
        try:
            with (self.local / name).open("a") as file:
                print(json.dumps(line), file=file)
        except OSError as error:
            raise UserError(f"{self.local / name}: not written ({first_line(error)})") from None
        self._add_events(name, line)

    def _add_events(self, name: str, line: Line) -> None:
        prefix = "" if name == METRICS_FILE else "validation/"
        for key in line.keys() - {"step"}:
            self._events.add_scalar(prefix + key, line[key], line["step"])

    def publish(self) -> None:
        self._check_claim()
        for path in self.local.rglob("*") if self._scratch else ():
            if path.is_file() and self._published.get(path) != (size := path.stat().st_size):
                buckets.upload(path, self.run / path.relative_to(self.local))
                self._published[path] = size

    def close(self) -> None:
        self._events.close()
        self.publish()
        if self._scratch:
            self._scratch.cleanup()
