"""Arguments that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a bundled name, such as glc_egtea, or a file"
    )
    parser.epilog = "Override any setting with --config.NAME=VALUE, as in --config.batch_size=8."
    parser.set_defaults(overrides={})


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run's folder, or an import")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16"],
        default="float32",
        help="of the activations; bfloat16 is faster on accelerators (default: %(default)s)",
    )


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data-dir", metavar="DIR", type=Path, required=True, help="where prepared datasets live"
    )
