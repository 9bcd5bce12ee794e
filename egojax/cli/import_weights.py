"""Convert released checkpoints, or pretrained weights to start training from."""

import argparse
from pathlib import Path

from egojax.cli.options import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="PyTorch or safetensors, or hf://ORG/NAME"
    )
    parser.add_argument("--out", metavar="MODEL", required=True, help="a new folder")
    parser.add_argument(
        "--classes", metavar="FILE", type=Path, help="the actions' names: action_idx.txt"
    )


def run(args: argparse.Namespace) -> None:
    from egojax.data.raw.egtea import read_class_names
    from egojax.system.buckets import as_path
    from egojax.system.files import require_unused
    from egojax.training.config import load_config
    from egojax.training.recipe import model_spec, with_classes
    from egojax.training.starting import fitted_to_weights
    from egojax.weights.history import published_split
    from egojax.weights.importing import import_weights
    from egojax.weights.storage import save_model

    require_unused(out := as_path(args.out))
    config = load_config(args.config, args.overrides)
    classes = read_class_names(args.classes) if args.classes else ()
    spec = with_classes(model_spec(fitted_to_weights(config, args.files[0])), classes)
    stated = published_split(config.data.dataset, config.data.split, known=False)
    imported = import_weights(args.files, spec, config.seed, config.new, stated, True)
    save_model(out, imported.spec, imported.variables)
    print(f"{args.out}: {imported.summary()}")
    if imported.spec.untrained:
        print(
            f"It is a starting point: use it as `egojax train {args.config} --init {args.out} ...`"
        )
