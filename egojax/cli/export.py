"""Write a model as one self-contained Orbax folder, with no optimizer state."""

import argparse

from egojax.cli.options import add_plugin

_FLAGS = {
    "bfloat16": "round the parameters, which halves their size",
    "stablehlo": "add a jax.export program for CPU, CUDA and TPU",
    "saved_model": "add a TensorFlow SavedModel (needs the saved-model extra)",
    "torch": "add files in the authors' PyTorch layout (needs the torch extra)",
    "onnx": "add an ONNX graph (needs the onnx extra)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, an import or an export")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    for name, about in _FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=about)
    add_plugin(parser)


def run(args: argparse.Namespace) -> None:
    from egojax import export

    print(export(args.model, args.out, **{name: getattr(args, name) for name in _FLAGS}))
