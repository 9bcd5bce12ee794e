"""Convert a released GLC checkpoint, or Kinetics MViT-B to start training from."""

import argparse
from pathlib import Path

from egojax.cli.options import add_config
from egojax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "files", metavar="FILE", type=Path, nargs="+", help="PyTorch or safetensors"
    )
    parser.add_argument("--out", metavar="MODEL", type=Path, required=True, help="a new folder")


def run(args: argparse.Namespace) -> None:
    from egojax.files import require_unused
    from egojax.training.config import load_config, released_spec
    from egojax.weights.importing import import_weights
    from egojax.weights.storage import save_model

    if len(args.files) > 1:
        raise UserError(f"{args.files[1]}: GLC's weights are in one file; give only that")
    require_unused(args.out)
    config = load_config(args.config, args.overrides)
    imported = import_weights(args.files[0], released_spec(config), config.seed)
    save_model(args.out, imported.spec, imported.variables)
    print(f"{args.out}: {imported.summary()}")
    if imported.spec.untrained:
        print(
            f"It is a starting point: use it as `egojax train {args.config} --init {args.out} ...`"
        )
