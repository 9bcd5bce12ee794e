import fcntl
import subprocess
import sys
from pathlib import Path

import pytest

from egojax.system.files import Busy, locked, staged


@pytest.mark.parametrize("name", ["link", "."])
def test_an_empty_folder_is_filled_through_a_link_or_from_inside(tmp_path, monkeypatch, name):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path / "real" if name == "." else tmp_path)
    with staged(Path(name)) as draft:
        draft.mkdir()
        (draft / "result").touch()
    assert [path.name for path in Path(name).iterdir()] == ["result"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "real"]


def test_a_lock_whose_file_was_just_unlinked_is_not_held_twice(tmp_path, monkeypatch):
    """Between our opening the file and locking it, its holder unlinks it and another locks anew."""
    lock, flock, others = tmp_path / "lock", fcntl.flock, []
    script = (
        "import sys; from pathlib import Path; from egojax.system.files import locked\n"
        "with locked(Path(sys.argv[1]), Path()): print(flush=True); sys.stdin.read()"
    )

    def late(descriptor, operation):
        if not others:
            lock.unlink()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            others.append(subprocess.Popen([sys.executable, "-c", script, lock], **pipes))
            assert others[0].stdout.readline()
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", late)
    try:
        with pytest.raises(Busy), locked(lock, tmp_path):
            pass
    finally:
        others[0].communicate()
