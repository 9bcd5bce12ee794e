import collections
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egojax import UserError
from egojax.data.gaze import Event
from egojax.data.synthetic.begaze_writer import Sample, write_begaze
from egojax.data.trackers.begaze import read_begaze

CLEAN = (
    "## [BeGaze]\n## Calibration Area:\t1280\t960\n"
    "Time\tType\tL POR X [px]\tL POR Y [px]\tFrame\tAux1\tL Event Info\n"
    "1000\tSMP\t320.50\t240.00\t1\t\tSaccade\n"
    "2000\tSMP\t639.50\t240.00\t1\t\tFixation\n"
    "3000\tSMP\t100.00\t100.00\t2\t\tBlink\n"
    "4000\tSMP\t1600.00\t480.00\t3\t\tFixation\n"
)
EXPECTED = [
    "frame,x,y,type\n",
    "0,,,untracked\n",
    "1,0.375000,0.250000,fixation\n",
    "2,,,untracked\n",
    "3,1.250000,0.500000,out_of_frame\n",
]


def read(tmp_path, text):
    path = tmp_path / "gaze.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_begaze(path)


def test_real_files_give_their_known_values(real_data):
    known = json.loads((real_data / "egtea/derived/known_values.json").read_text())
    files = {name: facts for name, facts in known.items() if name.endswith(".txt")}
    assert len(files) == 7
    for name, facts in files.items():
        path = real_data / "egtea/gaze_data/gaze_data" / name
        track = read_begaze(path)
        assert np.isfinite(track.position[track.tracked]).all()
        types = track.types()
        assert len(track) == facts["frames"]
        assert collections.Counter(types) == +collections.Counter(facts["counts"])
        mean = track.position[np.array(types) == "fixation"].mean(0)
        np.testing.assert_allclose(mean, facts["mean_fixation_xy"], atol=1e-5, rtol=0)
        for sample in facts["samples"]:
            assert types[sample["frame"]] == sample["type"]
            expected = np.array([sample["x"], sample["y"]], float)
            np.testing.assert_allclose(track.position[sample["frame"]], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\t", ","),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.upper(),
        CLEAN.encode("utf-16"),
        "## Subject:\t\u6771\u3001\n".encode("shift_jis") + CLEAN.encode(),
        CLEAN + "5000\tSMP\tNaN\tNaN\t3\t\tSaccade\n",
        "Kitchen study\n\n" + CLEAN.replace("\n", "\n\t\t\n"),
        CLEAN.replace("3000", "2500\tMSG\t# Message: start\n3000"),
        "## Subject:\tJürgen\n".encode("cp1252") + CLEAN.encode(),
        "\n".join(
            "\t".join(line.split("\t")[:: 1 if "#" in line else -1]) for line in CLEAN.split("\n")
        ),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    assert list(read(tmp_path, text).csv_lines()) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("frame,x,y\n0,1,2\n", "not a BeGaze"),
        (b"\0\1" * 99, "not text"),
        (CLEAN[:-5], "line 7: the event 'Fixa'"),
        (CLEAN[:-20], "line 7: 3 columns"),
        (CLEAN.replace("Calibration Area", "Other"), "Calibration Area"),
        (
            CLEAN.replace("\tFrame", "\tOther"),
            "export it from BeGaze again, with the frame counter",
        ),
        (CLEAN.replace("1600.00", "1,600"), "thousands"),
        (CLEAN.replace("1600.00", "inf"), "not a number"),
        (CLEAN.replace("4000", "4E+03"), "rounded"),
        (CLEAN.replace("\t3\t", "\t99999999999\t"), "24 hours"),
        (CLEAN.replace("\t3\t", "\t00:00:01:29\t"), "24 fps"),
        (CLEAN[: CLEAN.index("1000")], "no samples"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=rf"gaze\.txt.*{cause}"):
        read(tmp_path, text)


samples = st.lists(
    st.tuples(st.integers(0, 60), st.integers(1, 99), st.integers(1, 99), st.sampled_from(Event)),
    min_size=1,
    max_size=30,
)


@given(samples, st.sampled_from(["3.1", "3.4"]), st.randoms())
def test_rows_in_any_order_give_each_frame_its_mean(tmp_path, rows, version, random):
    written = [Sample(i, frame, x / 100, y / 100, e) for i, (frame, x, y, e) in enumerate(rows)]
    write_begaze(tmp_path / "gaze.txt", random.sample(written, len(written)), version)
    track = read_begaze(tmp_path / "gaze.txt")
    assert len(track) == max(row[0] for row in rows) + 1
    for frame in range(len(track)):
        usable = [s for s in written if s.frame == frame and s.event != Event.UNTRACKED]
        assert track.event[frame] == (usable[-1].event if usable else Event.UNTRACKED)
        mean = np.mean([(s.x, s.y) for s in usable], 0) if usable else (np.nan, np.nan)
        np.testing.assert_allclose(track.position[frame], mean, atol=1e-5)


@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.binary(max_size=6))
def test_damage_gives_a_track_or_a_clear_error(tmp_path, at, removed, inserted):
    try:
        track = read(tmp_path, CLEAN.encode()[:at] + inserted + CLEAN.encode()[at + removed :])
    except UserError as error:
        assert "gaze.txt" in str(error) and "\n" not in str(error)
    else:
        assert (np.isfinite(track.position).all(1) == track.tracked).all()
