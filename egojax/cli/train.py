"""Train a model on a prepared dataset.

The same command resumes from the last checkpoint. On SIGTERM it saves, and exits with 75.
"""

import argparse

from egojax.cli.options import add_config, add_data_dir, add_distributed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_data_dir(parser)
    parser.add_argument("--workdir", metavar="RUN", required=True, help="the run's folder")
    parser.add_argument(
        "--init",
        metavar="MODEL",
        help="a model, a PyTorch file or hf://ORG/NAME to start from (default: the config's)",
    )
    add_distributed(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import load_config, train

    config = load_config(args.config, args.overrides)
    train(config, data_dir=args.data_dir, workdir=args.workdir, init=args.init)
    print(f"{args.workdir}: trained")
