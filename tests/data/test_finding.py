"""Finding recordings, their wearers and their splits, without preparing them."""

import dataclasses
import json
import time
import timeit
import types

import numpy as np
import PIL.Image
import pytest

from egojax import UserError
from egojax.data.frames import FrameSize
from egojax.data.index import Clip
from egojax.data.raw.annotations import (
    find_table,
    gaze_options_of,
    rate_of,
    read_segments,
    read_splits,
)
from egojax.data.raw.chapters import takes_of
from egojax.data.raw.recordings import find_recordings, search_folder
from egojax.data.raw.splits import choose_splits, name_wearers
from egojax.data.splitting import hold_out
from egojax.data.trackers.samples import GazeOptions
from egojax.data.video_writer import write_video
from tests.helpers import encode, noise

PRO_LAB = "Recording timestamp\tParticipant name\tRecording name\tGaze point X\tGaze point Y\n"


def make(root, *names, **texts):
    for name, text in (dict.fromkeys(names, "") | texts).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def plain(root, *names):
    make(root, *(f"{name}.{suffix}" for name in names for suffix in ("mp4", "csv")))
    return find_recordings(root)


def pairs(root):
    return {each.name: each.gaze_file.name for each in find_recordings(root)}


def table(root, text):
    return read_splits(make(root, **{"splits.csv": text}) / "splits.csv", find_recordings(root))


def test_trackers_folders_are_understood(tmp_path):
    files = {
        "neon": ["Neon Scene Camera v1 ps1.mp4", "Neon Scene Camera v1 ps2.mp4", "gaze ps1.raw",
                 "gaze ps2.raw", "gaze_right ps1.raw", "Neon Sensor Module v1 ps1.mp4",
                 "neon_player/exports/0/world.mp4", "neon_player/exports/0/gaze.csv"],
        "cloud": ["8c2f_0.0-9.1.mp4", "gaze.csv", "blinks.csv", "world_timestamps.csv"],
        "core": ["world.mp4", "eye0.mp4", "audio.mp4",
                 "exports/0/world.mp4", "exports/0/gaze_positions.csv"],
        "g2/segments/1": ["fullstream.mp4", "eyesstream.mp4", "livedata.json.gz"],
        "g3": ["scenevideo.mp4", "gazedata.gz", "imudata.gz", "check.mp4", "._scenevideo.mp4"],
        "player": ["scene.mp4", "world.mp4", "gaze.csv", "scene_timestamps.csv"],
        "tools": ["worldCamera.mp4", "detectOutput.mp4", "gazeData.tsv", "frameTimestamps.tsv"],
    }  # fmt: skip
    wearers = {
        "cloud/info.json": '{"wearer_id": "7"}',
        "core/user_info.csv": "key,value\r\nname,Ana\r\n",
        "g2/participant.json": '{"pa_info": {"Name": "Bo"}}',
        "g3/meta/participant": '{"name": "Cy"}',
        "neon/wearer.json": '{"uuid": "1f"}',
        "tools/recording_info.json": '{"participant": "Di"}',
    }
    make(tmp_path, *(f"{top}/{name}" for top, names in files.items() for name in names), **wearers)
    found, left_out, _ = search_folder(tmp_path)
    assert [(f.recording, f.video.stem[-5:], f.gaze_file.name, f.wearer) for f in found] == [
        ("cloud", "0-9.1", "gaze.csv", "7"),
        ("core", "world", "gaze_positions.csv", "Ana"),
        ("g2", "tream", "livedata.json.gz", "Bo"),
        ("g3", "video", "gazedata.gz", "Cy"),
        ("neon", "1 ps1", "gaze ps1.raw", "1f"),
        ("neon", "1 ps2", "gaze ps2.raw", "1f"),
        ("player", "scene", "gaze.csv", ""),
        ("tools", "amera", "gazeData.tsv", "Di"),
    ]
    assert not any(each.drawn_on for each in found)
    assert sorted(left_out) == [
        "core/exports/0/world.mp4",
        "g3/check.mp4",
        "neon/neon_player/exports/0/world.mp4",
        "player/world.mp4",
        "tools/detectOutput.mp4",
    ]
    assert [each.recording for each in find_recordings(tmp_path / "g2")] == ["g2"]
    with pytest.raises(UserError, match=r"gaze\.csv: could belong to 8c2f"):
        find_recordings(make(tmp_path, "cloud/check.mp4"))
    with pytest.raises(UserError, match="participant: should name the wearer"):
        find_recordings(make(tmp_path, "g3/meta/participant") / "g3")


@pytest.mark.parametrize(
    ("files", "drawn_on"),
    [
        ({"gaze.csv": "", "world_timestamps.csv": "recording id,timestamp [ns]"}, True),
        ({"gaze.csv": "", "world_timestamps.csv": "section id,recording id,timestamp"}, False),
        ({"gaze_positions.csv": "", "export_info.csv": ""}, True),
        ({"gaze_positions.csv": ""}, False),
    ],
)
def test_a_players_export_is_known_to_have_gaze_drawn_on_it(tmp_path, files, drawn_on):
    assert [f.drawn_on for f in find_recordings(make(tmp_path, "world.mp4", **files))] == [drawn_on]


def test_every_video_with_gaze_is_found(tmp_path):
    names = ["world", "walk", "P1/cook", "P1/world", "P1/more/eye0"]
    plain(tmp_path, *names)
    encode(tmp_path / "odd.nut", noise(3))
    make(tmp_path, "odd.xlsx", "old.m2ts", "old_gaze.TSV", "notes.txt", "notes.pdf", "~$odd.xlsx")
    expected = {name: f"{name.rpartition('/')[2]}.csv" for name in names}
    assert pairs(tmp_path) == expected | {"odd": "odd.xlsx", "old": "old_gaze.TSV"}


def test_folders_of_images_are_videos_only_with_gaze(tmp_path):
    for folder in ("take.1", "inside", "b/frames", "photos", "walk"):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(2):
            PIL.Image.new("RGB", (8, 8)).save(tmp_path / folder / f"{number}.png")
    make(tmp_path, "take.1.csv", "inside/gaze.csv", "b/gaze.csv", "walk.mp4", "walk.csv")
    assert pairs(tmp_path) == {
        "take.1": "take.1.csv",
        "inside": "gaze.csv",
        "b/frames": "gaze.csv",
        "walk": "walk.csv",
    }
    given = table(tmp_path, "recording,fps\ntake.1,12.5\ninside,\nb,30\nwalk,\n")
    assert [rate_of(name, given) for name in ("take.1", "inside", "b/frames")] == [12.5, None, 30]


def test_pro_labs_exports_go_by_their_columns(tmp_path):
    exports = {
        "one/Study Data Export.tsv": f"{PRO_LAB}0\tAna\tRecording 1\t1\t1\n",
        "two/Study 1.tsv": f"{PRO_LAB}0\tBo\tb\t1\t1\n",
        "two/Study 2.tsv": f"{PRO_LAB}0\tAna\ta\t1\t1\n",
    }
    make(tmp_path, "one/scenevideo.mp4", "one/notes.txt", "two/a.mp4", "two/b.mp4", **exports)
    assert list(pairs(tmp_path).values()) == ["Study Data Export.tsv", "Study 2.tsv", "Study 1.tsv"]
    assert list(name_wearers(find_recordings(tmp_path), {}).values()) == ["Ana", "Ana", "Bo"]


def test_egojaxs_own_outputs_are_no_recordings(tmp_path):
    outputs = [f"p/walk/{name}" for name in ("prediction.json", "overlay.mp4", "gaze.csv")]
    make(tmp_path, "rec/video.mp4", "rec/gaze.csv", "rec/check.csv", "made.csv", *outputs)
    for name, drawn_on in (("rec/check.mp4", True), ("made.mp4", False)):
        with write_video(tmp_path / name, FrameSize(64, 48), 25, drawn_on=drawn_on) as write:
            write(noise(1)[0], 0)
    assert pairs(tmp_path) == {"made": "made.csv", "rec/video": "gaze.csv"}
    assert sorted(search_folder(tmp_path).left_out) == ["p/walk/overlay.mp4", "rec/check.mp4"]


def test_finding_takes_linear_time(tmp_path):
    def seconds(count):
        folder = tmp_path / str(count)
        plain(folder, *(f"clip{number}" for number in range(count)))
        # `timeit` stops the garbage collector, whose pauses depend on what else is loaded.
        timer = timeit.Timer(
            lambda: name_wearers(find_recordings(folder), {}), timer=time.thread_time
        )
        return min(timer.repeat(3, 1))

    assert seconds(2000) < 25 * seconds(200)


@pytest.mark.parametrize(
    ("together", "apart"),
    [
        (["GX010042", "GX020042", "GX030042"], ["GX010043", "GX010044"]),
        (["GOPR0042", "GP010042"], ["GOPR0043", "walk1", "walk2"]),
        (["100GOPRO/GH010042", "101GOPRO/GH020042"], []),
        (["a/GH010042", "a/GH020042"], ["b/GH010042"]),
        (["P1/GH010042", "P1/GH020042"], ["P2/GH030042"]),
        (["GHAA0001", "GHAA0002"], ["GHAB0003"]),
        (["P1_gx010042 cut", "P1_gx020042 cut"], ["P2_gx010042 cut"]),
        (["DJI_0007_001", "DJI_0007_002"], ["DJI_0008_001"]),
        (["walk_part1", "walk Part 2"], ["cook_part1", "rampart1", "rampart2"]),
    ],
)
def test_chapters_are_one_take(together, apart):
    takes = takes_of(together + apart)
    assert sorted(takes) == sorted(together) and len(set(takes.values())) == 1


@pytest.mark.parametrize("default", ["", "the device's default"])
def test_a_path_names_the_wearer_where_the_files_do_not_tell_them_apart(tmp_path, default):
    make(tmp_path, **{"wearer.json": json.dumps({"uuid": default})})
    found = plain(tmp_path, "P01/a", "b_p1", "P02/a", "study/Subject 3/a", "cup1", "P1010001")
    assert name_wearers(found, {}) == {
        "P01/a": "P01",
        "b_p1": "P01",
        "P02/a": "P02",
        "study/Subject 3/a": "Subject 3",
    }


def test_ego_exo4d_lists_its_wearers(tmp_path):
    takes = [{"take_name": name, "participant_uid": 7} for name in "ab"]
    videos = [f"takes/{name}/frame_aligned_videos/aria01_214-1.mp4" for name in "abc"]
    found = find_recordings(make(tmp_path, *videos, **{"takes.json": json.dumps(takes)}) / "takes")
    assert [each.wearer for each in found] == ["participant 7", "participant 7", ""]


@pytest.mark.parametrize("column", ["wearer", "participant_id", "Subject No.", "PersonName"])
def test_splits_are_by_wearer_or_else_by_recording(tmp_path, column):
    found = plain(tmp_path, *"abcde")
    alone = choose_splits(found, dict.fromkeys("abcde", "P1"), {})
    assert (sorted(alone.splits.values()), alone.by) == (["test", *["train"] * 4], "recording")
    given = table(tmp_path, f"video,{column}\na,P1\nb,p1\nc,P01\nd,P2\ne,P2\n")
    splits, by = choose_splits(found, name_wearers(found, given), given)
    assert splits["a"] == splits["b"] == splits["c"] != splits["d"] == splits["e"]
    assert by == "wearer"


def test_copies_stay_on_one_side_or_are_refused(tmp_path):
    a, b, c, d = found = plain(tmp_path, *"abcd")
    for part in (1, 2):
        splits = choose_splits(found, {}, {}, (part, 2), [(a, b), (d, b)]).splits
        assert splits["a"] == splits["b"] == splits["d"] != splits["c"]
    with pytest.raises(UserError, match=r"a\.mp4: is a copy of .*b\.mp4"):
        choose_splits([a, b], {}, {}, copies=[(a, b)])
    given = table(tmp_path, "recording,split\na,train\nb,train\nc,test\nd,train\n")
    assert choose_splits(found, {}, given, copies=[(a, b)]).splits == given["split"]
    with pytest.raises(UserError, match=r"c\.mp4: is a copy of .*d\.mp4"):
        choose_splits(found, {}, given, copies=[(c, d)])
    assert choose_splits(found, dict.fromkeys("abcd", "Ana"), given).by == "table"
    with pytest.raises(UserError, match=r"is in train and .*c\.mp4 in test, but Ana wore both"):
        choose_splits(found, {"a": "Ana", "b": "Bo", "c": "Ana"}, given)


def test_each_chapter_takes_its_own_options(tmp_path):
    plain(tmp_path, "GX010042", "GX020042")
    header = ",recording,gaze_size,Gaze Start,gaze_columns,notes,\n"
    rows = '0,GX010042,640x480,n/a,"x=U,y=V",fine,\n1,GX020042,,"530,5",,,\n'
    given, common = table(tmp_path, header + rows), GazeOptions(start=1)
    assert [gaze_options_of(name, given, common) for name in ("GX010042", "GX020042")] == [
        GazeOptions(size=(640, 480), start=1, columns="x=U,y=V"),
        GazeOptions(start="530.5"),
    ]
    with pytest.raises(UserError, match="differs for that recording or its other part"):
        table(tmp_path, "recording,split\nGX010042,train\nGX020042,test\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recording,split,who\na,train,Ana", "column 'who' would have no effect"),
        ("recording,split,\na,train,Ana", "column 'column 3' would have no effect"),
        ("recording,wearer,subject\na,1,2", "column 'subject' would have no effect"),
        ("recording,gaze_size\na,640", "line 2: gaze size is '640', and should be a width"),
        ("recording,gaze_origin\na,middle", "line 2.*top-left"),
        ("recording,fps\na,30", "only a folder of images"),
        ("recording,wearer\na,n/a", "must be a name"),
    ],
)
def test_a_column_is_applied_or_refused(tmp_path, text, cause):
    plain(tmp_path, "a")
    with pytest.raises(UserError, match=cause):
        table(tmp_path, text)


def test_no_table_of_splits_is_passed_over(tmp_path):
    def found_in(name, **files):
        plain(make(tmp_path / name, **files), "a")
        return find_table("splits", tmp_path / name, search_folder(tmp_path / name).tables)

    assert found_in("1", **{"Splits.xlsx": ""}).name == "Splits.xlsx"
    assert found_in("2", **{"ages.csv": "participant,age\nP1,30"}) is None
    with pytest.raises(UserError, match="keep one of them"):
        found_in("3", **{"splits.csv": "", "splits.xlsx": ""})
    for number, name in enumerate(["who.csv", "study/splits.csv"], 4):
        with pytest.raises(UserError, match=f"{name}: names wearers or splits"):
            found_in(str(number), **{name: "recording,wearer\na,P1"})


def test_segments_take_any_unit_and_hide_no_split(tmp_path):
    def read(text):
        (path := tmp_path / "segments.csv").write_bytes(text.encode("cp1252"))
        return read_segments(path, plain(tmp_path, "a"))

    for columns, times in (("start,end", "00:00.5,01:01.5"), ("start [ms],end_ms", "500,61500")):
        assert read(f"recording,{columns},action\na,{times},Sch\u00e4len") == [
            ("a", 0.5, 61.5, "Sch\u00e4len")
        ]
    with pytest.raises(UserError, match=r"'Participant' would have no effect.*splits\.csv"):
        read("recording,start,end,action,Participant\na,0,1,Cut,P1")


def test_validation_takes_whole_wearers_and_keeps_copies_together():
    base = Clip("", "", 0, 100, 8, 8, 1.0, {})
    clips = [
        dataclasses.replace(base, name=f"{i}", recording=f"r{i // 2}", first=100 * i)
        for i in range(20)
    ]

    def sides(wearers, copies=()):
        parts = hold_out(clips, 0.1, 24, types.SimpleNamespace(wearers=wearers, copies=copies))
        return [{clip.recording for clip in part} for part in parts]

    wearers = {f"r{i}": "Ana" if i < 6 else "Bo" for i in range(10)}
    assert sides(wearers)[1] == {"r6", "r7", "r8", "r9"}
    kept, (held,) = sides(dict.fromkeys(wearers, "Ana"))
    assert len(kept) == 9
    other = min(kept)
    assert any({held, other} <= side for side in sides({}, [(held, other)]))
    kept, held = hold_out(clips[:2], 0.25, 24)
    assert np.sum([clip.length for clip in held]) == 50 and kept[-1].first + kept[-1].length == 130
