"""Show why models answer as they do, side by side, as videos and as figures.

It draws Grad-CAM++ for action models, the soft attention map, and GLC's global-local correlation.
"""

import argparse
from pathlib import Path

from egojax.cli.gaze_options import add_gaze_options, gaze_options
from egojax.cli.options import add_plugin, add_windows
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="a run, an import or an export")
    parser.add_argument("video", metavar="VIDEO", type=Path)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")
    parser.add_argument("--action", metavar="NAME", help="to explain (default: the predicted one)")
    parser.add_argument("--gaze", metavar="FILE", type=Path, help="recorded gaze, to mark")
    add_windows(parser)
    add_plugin(parser)
    add_gaze_options(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import load, read_gaze
    from egojax.viz.explanations import write_explanations

    if not args.gaze and gaze_options(args):
        raise UserError("--gaze-* describe recorded gaze; also give --gaze")
    recorded = args.gaze and read_gaze(args.gaze, args.video, **gaze_options(args))
    options = {name: getattr(args, name) for name in ("action", "stride", "framing")}
    models = [load(path) for path in args.models]
    print(*write_explanations(models, args.video, args.out, recorded=recorded, **options), sep="\n")
