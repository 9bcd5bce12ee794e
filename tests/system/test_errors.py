import jax
import pytest

from egojax import UserError
from egojax.cli import main
from egojax.system import hosts
from tests.helpers import OWN, OWN_MODEL, flags


@pytest.mark.parametrize(
    ("message", "lost"),
    [
        ("the camera is unavailable", False),
        ("my nccl setting is wrong", False),
        ("UNAVAILABLE: socket closed", True),
        ("UNKNOWN: Gloo all-reduce failed", True),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_only_the_runtimes_own_status_means_a_lost_host(monkeypatch, message, lost, count):
    monkeypatch.setattr(jax, "process_count", lambda: count)
    expected = UserError if lost and count > 1 else ValueError
    with pytest.raises(expected, match=message), hosts.explaining_device_errors():
        raise ValueError(message)


@pytest.mark.parametrize("error", [ValueError, TypeError, AttributeError, FileNotFoundError])
@pytest.mark.parametrize("place", ["        features = nn", "    config = demo", "egojax.register"])
def test_an_error_in_a_users_code_keeps_its_traceback(data_dir, tmp_path, error, place):
    indent = place[: -len(place.lstrip())]
    broken = f"{indent}raise {error.__name__}('unavailable')\n{place}"
    (path := tmp_path / "mine.py").write_text(OWN_MODEL.read_text().replace(place, broken))
    command = [
        "train",
        str(path),
        f"--data-dir={data_dir}",
        f"--workdir={tmp_path}/run",
        *flags(OWN),
    ]
    with pytest.raises(error, match="unavailable") as raised:
        main(command)
    assert path in [entry.path for entry in raised.traceback] and not (tmp_path / "run").exists()
