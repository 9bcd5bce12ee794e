"""Generate video, train a small GLC and a small gaze-attention model, score them, draw overlays.

It takes about six minutes on two cores.
"""

import argparse
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from egojax.cli import parse


class _Part(NamedTuple):
    config: str
    clips: int
    height: int
    cue: str
    story: str


_PARTS = {
    "glc": _Part("demo", 400, 240, "sleeve", "Gaze is on the item that has the sleeve's colour."),
    "gaze_attention": _Part(
        "demo_gaze_attention", 500, 132, "hand", "The action is that of the item at the hand."
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("egojax-demo"), help="default: %(default)s"
    )
    parser.add_argument("--only", choices=list(_PARTS), help="one of the two models")
    parser.add_argument("--clips", type=int, help="to generate for each (default: 400 and 500)")
    parser.epilog = "Override any training setting with --config.NAME=VALUE."
    parser.set_defaults(overrides={})


def run(args: argparse.Namespace) -> None:
    from egojax.training.config import load_config

    parts = {name: part for name, part in _PARTS.items() if args.only in (None, name)}
    for part in parts.values():
        load_config(part.config, args.overrides)  # A typing mistake should not wait for the video.
    overlays = [_run_part(part, args.out / name, args) for name, part in parts.items()]
    for part, overlay in zip(parts.values(), overlays, strict=True):
        print(f"\nWatch {overlay}\n{part.story}")
    print(
        "\nThe scores are for generated video, and these models know nothing of real scenes.\n"
        "For those, next run:\n"
        "  egojax prepare recordings YOUR_RECORDINGS --data-dir data\n"
        "  egojax train live_gaze_finetune --data-dir data --workdir runs/mine"
    )


def _run_part(part: _Part, folder: Path, args: argparse.Namespace) -> Path:
    from egojax.data.raw import egtea
    from egojax.predicting.folder import edited_files
    from egojax.training.config import load_config

    raw, data, workdir, out = (folder / name for name in ("raw", "data", "run", "predictions"))
    overrides = [f"--config.{name}={value}" for name, value in args.overrides.items()]
    inputs, flow = load_config(part.config, args.overrides).input, []
    if inputs.get("flow_side"):
        flow = ["--flow", "--flow-side", inputs.flow_side, "--flow-bound", inputs.flow_bound]
    clips = part.clips if args.clips is None else args.clips
    _run("synth", raw, "--clips", clips, "--height", part.height, "--cue", part.cue)
    _run("prepare", "egtea", raw, "--data-dir", data, *flow)
    _run("train", part.config, "--data-dir", data, "--workdir", workdir, *overrides)
    _run("eval", workdir, "--data-dir", data)
    held_out = [egtea.clip_path(raw, n) for n in egtea.read_annotations(raw).splits["test_split1"]]
    longest = max(held_out, key=lambda video: video.stat().st_size)
    overwrite = [] if edited_files(out / longest.stem) else ["--overwrite"]
    _run("predict", workdir, longest, "--out", out, *overwrite)
    return out / longest.stem / "overlay.mp4"


def _run(*words: object) -> None:
    arguments = [str(word) for word in words]
    print(f"\n$ egojax {shlex.join(arguments)}", file=sys.stderr)
    args = parse(arguments)
    if status := args.run(args):
        sys.exit(status)
    sys.stdout.flush()
