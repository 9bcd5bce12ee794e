"""Turn a raw download into a dataset to train on.

The same command continues after an interruption.
"""

import argparse
from pathlib import Path

from egojax.cli.options import add_data_dir
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", choices=["egtea"], help="%(choices)s")
    parser.add_argument("raw", metavar="RAW", type=Path, help="the folder of the download")
    add_data_dir(parser)
    parser.add_argument(
        "--skip-broken",
        action="store_true",
        help="leave out missing and broken clips, and record them",
    )
    parser.add_argument(
        "--jpeg-quality", metavar="Q", type=int, default=90, help="default: %(default)s"
    )
    parser.add_argument(
        "--short-side", metavar="PIXELS", type=int, help="shrink frames to save space"
    )
    parser.add_argument("--workers", metavar="N", type=int, help="processes (default: one a core)")
    flow = parser.add_argument_group("optical flow, for two-stream models; it can be added later")
    flow.add_argument("--flow", action="store_true", help="compute TV-L1, on an accelerator if any")
    flow.add_argument(
        "--flow-from", metavar="DIR", type=Path, help="or read DIR/CLIP/{u,v}/0001.jpg"
    )
    flow.add_argument(
        "--flow-side",
        metavar="PIXELS",
        type=int,
        default=256,
        help="its short side (default: %(default)s)",
    )
    flow.add_argument(
        "--flow-bound",
        metavar="PIXELS",
        type=float,
        default=20.0,
        help="where it is clipped (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    from egojax.tfds_builders.egtea import Egtea
    from egojax.tfds_builders.shards import Storage

    if args.workers is not None and args.workers < 1:
        raise UserError(f"--workers is {args.workers}; give at least 1")
    builder = Egtea(
        args.raw,
        data_dir=args.data_dir,
        storage=Storage(args.jpeg_quality, args.short_side),
        skip_broken=args.skip_broken,
        workers=args.workers,
    )
    if args.flow or args.flow_from:
        from egojax.data.flow import Flow
        from egojax.tfds_builders.flow import add_flow

        flow = Flow(args.flow_side, args.flow_bound)
        index = builder.prepare()
        add_flow(builder, index, flow, args.flow_from)
    else:
        index = builder.prepare()
    frames = sum(clip.length for clip in index.clips)
    print(
        f"{builder.folder}: {len(index.clips)} clips, {frames} frames, {len(index.skipped)} skipped"
    )
