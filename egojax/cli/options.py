"""Arguments that several commands share. Those that may be `gs://` stay text."""

from __future__ import annotations

import argparse


def add_plugin(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        metavar="CODE",
        action="append",
        help="a .py file or a module to run first, to register your model, dataset or estimator",
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="CONFIG", help="a bundled name, such as glc_egtea, or a file"
    )
    parser.epilog = "Override any setting with --config.NAME=VALUE, as in --config.batch_size=8."
    parser.set_defaults(overrides={})
    add_plugin(parser)


def add_model(parser: argparse.ArgumentParser, dtype: str = "float32") -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run's folder, an import, an export, or hf://ORG/NAME"
    )
    parser.add_argument(
        "--dtype",
        choices=list(dict.fromkeys([dtype, "float32", "bfloat16"])),
        default=dtype,
        help="of the activations; bfloat16 is faster on accelerators (default: %(default)s)",
    )
    add_plugin(parser)


def add_windows(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stride",
        metavar="SECONDS",
        type=float,
        help="between the starts of windows; less is denser and slower (default: they tile)",
    )
    parser.add_argument(
        "--framing",
        choices=["centre", "whole"],
        help="show the model the centre square or the whole frame (default: as it was trained)",
    )


def add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data-dir", metavar="DIR", required=True, help="where prepared datasets live"
    )


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", metavar="NAME", help="default: the one it was trained on")
    parser.add_argument("--split", help="default: the test split of its training split")
    parser.add_argument(
        "--allow-overlap", action="store_true", help="score a test split that it was trained on"
    )


def add_distributed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--distributed",
        metavar="HOST:PORT,COUNT,INDEX",
        nargs="?",
        const="",
        help="run on several hosts; under Slurm and on Cloud TPU it needs no value",
    )


def add_field_of_view(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--field-of-view",
        metavar="DEGREES",
        type=float,
        help="across the frame's width, to give errors in degrees too. A Neon recording's own "
        "calibration is used without it",
    )
