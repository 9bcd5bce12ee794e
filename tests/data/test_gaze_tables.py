"""Tables that no tracker's reader knows: read right, or refused with the cause."""

import datetime

import numpy as np
import openpyxl
import pytest

from egojax import UserError, read_gaze
from tests.helpers import encode, noise

HEADER = "time [s],x [px],y [px]"
X = np.arange(100, 200, 2)  # In each frame, where a table is read right.


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("video") / "v.mp4", noise(1, 240, 320).repeat(50, 0))


@pytest.fixture
def read(tmp_path, video):
    def read(text, name="gaze.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_gaze(tmp_path / name, video, **options)

    return read


def table(header=HEADER, row=lambda i: f"{i / 50},{100 + i},60", rows=range(100)):
    return "\n".join([header, *map(row, rows)]) + "\n"


def assert_right(track):
    np.testing.assert_allclose(track.position * (320, 240), np.c_[X, X * 0 + 60], atol=0.51)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows", [100, 20_000])
def test_any_encoding_keeps_the_unit(read, encoding, rows):
    micro = "\u00b5" if encoding == "cp1252" else "\u03bc"
    text = table(f"time [{micro}s],x,y", lambda i: f"{i * 20_000},{100 + i % 100},60", range(rows))
    assert_right(read(text.encode(encoding)))


@pytest.mark.parametrize("as_time", [float, lambda seconds: datetime.timedelta(seconds=seconds)])
def test_a_workbook(tmp_path, video, as_time):
    book, path = openpyxl.Workbook(), tmp_path / "gaze.xlsx"
    book.active.append(["Notes on\nthe study"])
    sheet = book.create_sheet()
    for row in [
        ["Walk"],
        [],
        HEADER.split(","),
        *([as_time(i / 50), 100 + i, 60] for i in range(99)),
    ]:
        sheet.append(row)
    book.save(path)
    assert_right(read_gaze(path, video))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="on 2 sheets"):
        read_gaze(path, video)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"gaze\.xlsx: cannot be read"):
        read_gaze(path, video)


@pytest.mark.parametrize(
    ("form", "start"),
    [("01:{:02}.{:03}", 60), ("1:02:{:02}.{:03}", 3720), ("00:00:{:02}:{:03}", None)],
)
def test_times_as_on_a_clock(read, form, start):
    text = table("time,x,y", lambda i: f"{form.format(*divmod(i * 20, 1000))},{100 + i},60")
    assert_right(read(text, start=start))


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("Timestamp,GazeX,GazeY", "{s},{x},60", {}),
        ('when,"u, px","v, px"', "{s},{x},60", {"columns": "x=u, px,y=V (px),time=when"}),
        ("n,u,v", "{frame},{x},60", {"columns": "frame=n,x=u,y=v"}),
        ("frame,time,x,y", "{frame},{s},{x},60", {}),
        ("frame,unix time,x,y", "{frame},{unix},{x},60", {}),
        ("frame,time,x,y", "{i},{s},{x},60", {"columns": "time=time"}),
        ("seconds,video time,x,y", "{s},{ms},{x},60", {}),
        ("time,unix time,start time,x,y", "{s},{unix},0.7,{x},60", {}),
        ("participant,time,x,y,event", "P1,{s},{x},60,trial_start", {}),
        ("time,x,y,label,quality", "{s},{x},60,closed the door,good", {}),
        ("time,x,y,validity", "{s},{x},60,0", {"columns": "invalid=validity"}),
        ("time,x,y,confidence", "{s},{x},60,0.1", {"columns": "confidence="}),
        ("time,x,y,valid left,valid right", "{s},{x},60,0,1", {}),
        ("time,x,y,video width,video height", "{s},{twice},120,640,480", {}),
    ],
)
def test_tables_that_leave_no_doubt(read, header, row, options):
    def cells(i):
        times = {"s": i / 50, "ms": i * 20, "unix": 1.7e9 + i / 50, "frame": i // 2}
        return row.format(i=i, x=100 + i, twice=200 + 2 * i, **times)

    assert_right(read(table(header, cells), **options))


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        *(("", "", f"{n},{n}") for n in (-999, -32768, 65535, -1, -100, 0, 999, 5000)),
        ("", "", "-999,60"),
        (",gaze_valid", ",1", "5,230,0"),
        (",IsValid", ",TRUE", "5,230,FALSE"),
        (",Validity left,Validity right", ",Valid,Invalid", "5,230,Invalid,Invalid"),
        (",status", ",ok", "5,230,lost"),
        (",blink id", ",", "5,230,3"),
        (",event_type", ",fixation", "5,230,blink"),
        (",Event,Eye movement type", ",,Fixation", "5,230,,EyesNotFound"),
        (",confidence", ",0.99", "5,230,0.02"),
        (",gaze_confidence", ",99", "5,230,20"),
    ],
)
def test_lost_samples_are_untracked(read, column, good, bad):
    track = read(
        table(HEADER + column, lambda i: f"{i / 50}," + (bad if 20 <= i < 40 else f"200,99{good}"))
    )
    assert np.flatnonzero(~track.tracked).tolist() == list(range(10, 20))


def test_only_what_is_labelled_a_fixation_is_one(read):
    labels = ["Fixation", "saccade", "fixation_cross", ""]
    track = read(table("frame,x,y,event", lambda i: f"{i},200,9,{labels[i]}", range(4)))
    assert track.types()[:4] == ["fixation", "saccade", "unknown", "unknown"]
    track = read("frame,x,y,is_fixation\n0,200,9,1\n1,200,9,0\n")
    assert track.types()[:2] == ["fixation", "unknown"]


def test_a_marker_does_not_hide_the_sample_beside_it(read):
    text = "time,x,y,event\n0,,,trial_start\n0.01,200,60,\n"
    assert read(text).position[0].tolist() == [0.625, 0.25]


def scattered(width, height):
    points = np.random.default_rng(0).normal(0.5, (0.15, 0.18), (100, 2)) * (width, height)
    return table(row=lambda i: f"{i / 50},{points[i, 0]:.1f},{points[i, 1]:.1f}")


@pytest.mark.parametrize("size", [(480, 360), (160, 120)])
def test_pixels_of_another_size_are_asked_about(read, size):
    with pytest.raises(UserError, match=r"not the video's 320x240.*--gaze-size"):
        read(scattered(*size))
    expected = read(scattered(320, 240)).position
    np.testing.assert_allclose(read(scattered(*size), size=size).position, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Walk\n" + table("t0,Gaze U,v"), {}, "header is 't0', 'Gaze U', 'v'; pass --gaze-columns"),
        (table(), {"columns": "x=u"}, r"no column named 'u'; its header is 'time \[s\]'"),
        (
            table("Subject ID,frame,x,y", lambda i: f"P{i // 50},{i % 50},200,9"),
            {},
            "'P0' and 'P1'",
        ),
        (table("frame,x,y", lambda i: f"{i % 50},200,9"), {}, "starts again"),
        (table("frame,x,y", lambda i: f"{i // 2},{32 + i % 2 * 256},9"), {}, "take turns"),
        (table("frame,time,x,y", lambda i: f"{i},{i / 10},200,9", range(20)), {}, "disagree"),
        (table("frame,time,x,y", lambda i: f"{i},{i / 50},200,9"), {}, "disagree"),
        (table("frame,time,x,y", lambda i: f"{i // 2},{i / 50 + 0.3},200,9"), {}, "disagree"),
        (table("time,video ts,x,y", lambda i: f"{i / 50},{i * 20 + 200},200,9"), {}, "disagree"),
        (table("frame,x,y,validity", lambda i: f"{i},200,9,{i // 90}"), {}, "whether 0"),
        (table("frame,x,y,validity", lambda i: f"{i},200,9,{i % 5}"), {}, "whether 0"),
        (table("frame,x,y,event", lambda i: f"{i},200,9,{i % 3}"), {}, "could mean a blink"),
        (table("time,x,y", lambda i: f"00:{i // 50:02},200,9"), {}, "rounded or is no clock"),
        (table("time,video ts,x,y", lambda i: f"{i / 50 or '?'},{i},200,9"), {}, "not a number"),
        ("time,x,y\n00:00:01:12,200,9\n", {}, "line 2.*not a time"),
        (table(), {"time_unit": "ms"}, "--gaze-time-unit ms contradicts its own, s"),
        (table(), {"units": "fractions"}, "--gaze-units fractions contradicts"),
        ("frame,x,y\n0,200,9\n", {"time_unit": "s"}, "does not apply"),
        ("frame,x,y\n0,0.5,0.2\n", {"origin": "top-left", "size": (9, 9)}, "does not apply"),
    ],
    ids=range(19),
)
def test_tables_that_leave_doubt(read, text, options, cause):
    with pytest.raises(UserError, match=rf"gaze\.csv.*{cause}"):
        read(text, **options)


@pytest.mark.parametrize("columns", ["", "x", "z=a", "x=a,x=b"])
def test_columns_are_named_by_role(read, columns):
    with pytest.raises(UserError, match="write x=NAME"):
        read(table(), columns=columns)


def test_the_source_names_the_columns_that_were_used(read):
    track = read("Frame,note,X,Y,Valid\n0,a,200,9,1\n")
    assert track.source == "A plain table; columns X, Y, Frame, Valid"
