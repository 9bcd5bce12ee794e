from pathlib import Path

import pytest

from egojax.system.files import staged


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
