import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax import UserError
from egojax.data.raw import egtea
from egojax.data.trackers.begaze import read_begaze

CLASSES = {"action": ["a", "b"], "verb": ["v"], "noun": ["m", "n"]}
CLIP = "P01-R01-Salad-100-900-F000001-F000024"


@pytest.fixture(scope="module")
def real(real_data):
    return egtea.read_annotations(real_data / "egtea")


def test_the_real_lists(real):
    assert [len(clips) for clips in real.splits.values()] == [8299, 2022, 8299, 2022, 8300, 2021]
    assert [len(names) for names in real.classes.values()] == [106, 19, 53]
    assert len(real.labels) == 10321
    assert len({egtea.recording_of(clip) for clip in real.labels}) == 86
    assert len(real.labels[real.splits["train_split1"][1111]].nouns) == 3
    assert " " in real.classes["action"][42] and "/" in real.classes["action"][42]


@pytest.mark.parametrize(
    ("line", "action", "frames", "first", "counts"),
    [
        (99, "Inspect/Read recipe", 96, (0.447969, 0.770552), (51, 27, 18)),
        (154, "Open fridge", 36, (0.396930, 0.524240), (17, 17, 2)),
    ],
)
def test_real_clips_get_their_gaze(real, real_data, line, action, frames, first, counts):
    clip = real.splits["test_split1"][line - 1]
    whole = read_begaze(egtea.gaze_path(real_data / "egtea", egtea.recording_of(clip)))
    track = whole.at(egtea.first_gaze_frame(clip) + np.arange(frames))
    assert real.classes["action"][real.labels[clip].action] == action
    np.testing.assert_allclose(track.position[0], first, atol=1e-5, rtol=0)
    found = collections.Counter(track.types())
    assert (found["fixation"], found["saccade"], found["untracked"]) == counts


def test_frames_past_the_gaze_file_are_untracked(real_data):
    whole = read_begaze(egtea.gaze_path(real_data / "egtea", "OP04-R02-TurkeySandwich"))
    assert whole.at(np.array([-1, 3, 7835])).types() == ["untracked", "fixation", "untracked"]


@pytest.mark.parametrize(
    "place", ["gaze_data/P02-R06-X.txt", "P02-R06-X.txt", "P02-R06-X-GazeData.txt"]
)
def test_gaze_files_are_found_by_their_whole_name(tmp_path, place):
    (tmp_path / "gaze_data/gaze_data").mkdir(parents=True)
    (tmp_path / "gaze_data/gaze_data/OP02-R06-X.txt").touch()
    (tmp_path / "gaze_data" / place).touch()
    assert egtea.gaze_path(tmp_path, "P02-R06-X") == tmp_path / "gaze_data" / place


@given(
    st.sampled_from([" ", "\t", ",", ";", "  "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "\ufeff", "Split one\n", "clip action verb noun\n", "# note\n"]),
)
def test_lists_as_people_save_them(tmp_path, separator, line_end, start):
    path = tmp_path / "list.txt"
    path.write_bytes((start + separator.join([CLIP, "2", "1", "2", "1"]) + line_end).encode())
    assert egtea.read_split(path, CLASSES) == {CLIP: egtea.Labels(1, 0, (1, 0))}
    rows = [f"Move Around/é x{separator}2", f"Take{separator}1"]
    path.write_bytes((start + line_end.join(rows)).encode())
    assert egtea.read_class_names(path) == ["Take", "Move Around/é x"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{CLIP} 0 1 1", "action 0 is not in"),
        (f"{CLIP} 1 1 3", "noun 3 is not in"),
        (f"{CLIP} 1 1", "line 1: expected"),
        (f"../{CLIP} 1 1 1", "line 1: expected"),
        (f"{CLIP} 1 1 1\n{CLIP} 1 1 1", "line 2.*twice"),
        ("Only a title", "no clips"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, text, cause):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(UserError, match=rf"list\.txt.*{cause}"):
        egtea.read_split(tmp_path / "list.txt", CLASSES)
