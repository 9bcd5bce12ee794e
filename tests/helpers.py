import json
import re
import sys
from fractions import Fraction
from pathlib import Path

import av
import jax
import numpy as np
import pytest
from scipy import ndimage

import egojax
from egojax.data.flow import Flow

CHECKOUT = Path(__file__).parents[1]
REAL_DATA = CHECKOUT.parent / "shared" / "data"
NEON_VIDEO = "neon/Neon Scene Camera v1 ps1.mp4"
EGOJAX = str(Path(sys.executable).with_name("egojax"))
TINY = {
    "model.width": 8,
    "model.drop_path": 0.3,
    "model.correlation_drop_path": 0.4,
    "input.frames": 2,
    "input.size": 64,
    "batch_size": 4,
    "steps": 6,
    "log_every": 1,
    "checkpoint_every": 2,
    "threshold_clips": 4,
}
OWN_MODEL = CHECKOUT / "examples" / "own_model.py"
OWN = {name: value for name, value in TINY.items() if not name.startswith("model.")}
TINY_FLOW = Flow(18, 1.0)
TINY_ACTION = {
    "model.width": 0.03,
    "input.frames": 16,
    "input.size": 64,
    "input.short_side": 72,
    "input.flow_side": TINY_FLOW.side,
    "input.flow_bound": TINY_FLOW.bound,
    "batch_size": 4,
    "steps": 4,
    "log_every": 1,
    "checkpoint_every": 2,
}


def tiny_action_config(**overrides):
    return egojax.load_config("gaze_attention_egtea", TINY_ACTION | overrides)


def tiny_config(**overrides):
    return egojax.load_config("demo", TINY | overrides)


def flags(overrides):
    return [f"--config.{name}={value}" for name, value in overrides.items()]


def encode(path, images, times=None, codec="libx264", pixels="yuv420p", set_up=None, **options):
    """Writes a test video with PyAV alone. `times` are in milliseconds."""
    with av.open(str(path), "w", options=options) as container:
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 25, quiet)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = images[0].shape[:2], pixels
        if times is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if set_up:
            set_up(stream)
        for i, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = int(times[i]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def noise(frames, height=48, width=64, seed=0):
    return np.random.default_rng(seed).integers(
        256, size=(frames, height, width, 3), dtype=np.uint8
    )


def truncate(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return path


def damage_middle(path):
    """Leaves the header and the first frame readable."""
    with av.open(str(path)) as container:
        packet = [p for p in container.demux() if p.size][-6]
        start, size = packet.pos, packet.size
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    return path


def own_config(**overrides):
    """A model that compiles in a moment, for testing everything around it."""
    return egojax.load_config(OWN_MODEL, OWN | overrides)


def log_of(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def losses_of(run):
    return [(line["step"], line["loss"]) for line in log_of(run)]


def assert_same_weights(first, second):
    jax.tree.map(np.testing.assert_array_equal, first.variables, second.variables)


def in_ci(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def in_acceptance(*values):
    """For the further cases of a test that CI has time for one of."""
    return pytest.param(*values, marks=pytest.mark.acceptance)


RESAVED = (
    "bom and crlf",
    "old mac",
    "semicolons",
    "tabs",
    "upper case",
    "reordered",
    "padded",
    "quoted",
)


def resave(text, how):
    """A CSV table as a spreadsheet or a person might save it again."""
    rows = [line.split(",") for line in text.splitlines()]
    if how == "semicolons":
        rows = [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]
    if how == "upper case":
        rows = [[cell.upper() for cell in row] for row in rows]
    if how == "reordered":
        rows = [row[::-1] for row in rows]
    if how == "quoted":
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    if how == "padded":
        empty = [""] * len(rows[0])
        rows = [["My study", *empty[1:]], [], *rows[:2], empty, [" "], *rows[2:], empty, []]
    separator = {"semicolons": ";", "tabs": "\t"}.get(how, ",")
    end = {"bom and crlf": "\r\n", "old mac": "\r"}.get(how, "\n")
    return end.join(map(separator.join, rows)).encode("utf-8-sig" if "bom" in how else "utf-8")


def wandering(frames, seed=0, side=64, reach=60):
    """One scene, seen by a camera whose path depends on the seed."""
    scene = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 900, (200, 200)), 6)
    steps = np.random.default_rng(seed).normal(size=(frames, 2))
    corners = 68 + ndimage.gaussian_filter1d(steps, 6, axis=0) * reach / 2
    greys = [ndimage.affine_transform(scene, [1, 1], c, (side, side), order=1) for c in corners]
    return np.uint8(np.clip(greys, 0, 255))[..., None].repeat(3, -1)


def numbers(scores):
    """Nested scores as one flat dict, which `pytest.approx` takes."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(scores)}
