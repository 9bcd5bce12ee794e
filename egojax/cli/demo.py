"""Generate video, train a small GLC on it, score it, and draw its gaze. It takes a few minutes."""

import argparse
import shlex
import sys
from pathlib import Path

from egojax.cli import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default=Path("egojax-demo"), help="default: %(default)s"
    )
    parser.epilog = "Override any training setting with --config.NAME=VALUE."
    parser.add_argument("--clips", type=int, default=400, help="to generate (default: %(default)s)")
    parser.set_defaults(overrides={})


def run(args: argparse.Namespace) -> int:
    from egojax.data import egtea
    from egojax.training.config import load_config

    load_config("demo", args.overrides)  # A typing mistake should not wait for the video.
    raw, data, workdir, out = (args.out / name for name in ("raw", "data", "run", "predictions"))
    overrides = [f"--config.{name}={value}" for name, value in args.overrides.items()]
    _run("synth", raw, "--clips", args.clips, "--height", 240)
    _run("prepare", "egtea", raw, "--data-dir", data)
    _run("train", "demo", "--data-dir", data, "--workdir", workdir, *overrides)
    _run("eval", workdir, "--data-dir", data)
    held_out = [egtea.clip_path(raw, n) for n in egtea.read_annotations(raw).splits["test_split1"]]
    longest = max(held_out, key=lambda video: video.stat().st_size)
    if failed := _run("predict", workdir, longest, "--out", out, "--overwrite"):
        return failed
    print(
        f"\nWatch {out / longest.stem / 'overlay.mp4'}\n"
        "The wearer looks at the item that has the colour of their sleeve. The scores are for\n"
        "generated video, and this model knows nothing of real scenes. For those, next run:\n"
        "  egojax import glc_egtea MViT_Egtea_ckpt.pyth --out glc   # see docs/weights.md\n"
        "  egojax predict glc YOUR_VIDEO.mp4 --out predictions"
    )
    return 0


def _run(*words: object) -> int:
    arguments = [str(word) for word in words]
    print(f"\n$ egojax {shlex.join(arguments)}", file=sys.stderr)
    args = parse(arguments)
    status = args.run(args) or 0
    sys.stdout.flush()
    return status
