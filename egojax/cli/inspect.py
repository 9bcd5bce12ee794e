"""Show a prepared dataset: its counts, and a sheet of augmented clips with their targets."""

import argparse
from pathlib import Path

from egojax.cli.options import add_data_dir, add_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="the name given to `prepare`")
    add_data_dir(parser)
    parser.add_argument("--split", help="of the sheet (default: the first)")
    parser.add_argument(
        "--config",
        default="glc_finetune",
        help="whose window, augmentation and targets to show (default: %(default)s)",
    )
    parser.add_argument("--clips", type=int, default=6, help="on the sheet (default: %(default)s)")
    parser.add_argument(
        "--out", metavar="FILE", type=Path, help="for the sheet (default: DATASET-sheet.png)"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file that is not an earlier sheet"
    )
    parser.set_defaults(overrides={})
    add_plugin(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import load_config
    from egojax.data.dataset import Dataset
    from egojax.system.files import replacing_own
    from egojax.training.recipe import resolve
    from egojax.viz.datasets import show_dataset, summary_lines
    from egojax.viz.plots import save_picture

    data, config = Dataset(args.data_dir, args.dataset), load_config(args.config, args.overrides)
    with replacing_own(out := args.out or Path(f"{args.dataset}-sheet.png"), args.overwrite):
        sheet = show_dataset(data, resolve(config), args.split, args.clips)
        print(*summary_lines(data), sep="\n")
        save_picture(sheet, out)
    print(f"\n{out}: check that the rings are where the wearer looked")
