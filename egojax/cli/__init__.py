"""The `egojax` command. Each module has `add_arguments`, and a `run` that does its imports."""

from __future__ import annotations

import _thread
import argparse
import importlib
import importlib.metadata
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from egojax.errors import Preempted, UserError, first_line
from egojax.system.files import cache_folder
from egojax.system.plugins import load_plugin, raised_in_users_code

_COMMANDS = {
    "demo": "demo",
    "synth": "synth",
    "prepare": "prepare",
    "inspect": "inspect",
    "train": "train",
    "eval": "evaluate",
    "folds": "folds",
    "predict": "predict",
    "live": "live",
    "explain": "explain",
    "report": "html_report",
    "import": "import_weights",
    "export": "export",
    "gaze": "gaze",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="egojax", description="Gaze and actions in first-person video.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("egojax"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module_name in _COMMANDS.items():
        module = importlib.import_module(f"egojax.cli.{module_name}")
        about = module.__doc__ or ""
        command = commands.add_parser(
            name, help=about.splitlines()[0], description=about, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args, rest = parser.parse_known_args(arguments)
    while rest:
        word = rest.pop(0)
        name, equals, value = word.removeprefix("--config.").partition("=")
        if "overrides" not in args or not word.startswith("--config."):
            parser.error(f"unrecognised argument {word}")
        if not equals:
            parser.error(f"{word} needs a value, as in {word}=VALUE")
        args.overrides[name] = value
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if arguments is None else arguments)
    _set_up_process()
    status = 1
    try:
        status = _run(args)
    finally:
        if status and getattr(args, "distributed", None) is not None:
            # An ordinary exit waits for the other hosts, for minutes if they are not ending too.
            deadline = threading.Timer(15, os._exit, [status])
            deadline.daemon = True
            deadline.start()
    return status


def _run(args: argparse.Namespace) -> int:
    try:
        if (place := getattr(args, "distributed", None)) is not None:
            _join_cluster(place)
        for plugin in getattr(args, "plugin", None) or ():
            load_plugin(plugin)
        return args.run(args) or 0
    except UserError as error:
        report(error)
    except Preempted as stop:
        report(f"{stop}; the same command continues")
        return Preempted.EXIT_CODE
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        if raised_in_users_code(error):
            raise
        report(f"{error.filename or 'a file'}: {first_line(error)}")
    except KeyboardInterrupt:
        report("interrupted; the same command continues from what was saved")
        return 130
    return 1


def _join_cluster(place: str) -> None:
    from egojax import join_cluster

    # The libraries that connect devices print to standard output, where JSON may have to go.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    join_cluster(place)


def report(problem: object) -> None:
    print(f"egojax: {' '.join(str(problem).splitlines())}", file=sys.stderr)


def _on_discarded(event: sys.UnraisableHookArgs) -> None:
    """For exceptions in callbacks, which Python prints and then drops."""
    if isinstance(event.exc_value, KeyboardInterrupt):  # JAX has one in the garbage collector.
        threading.Timer(0.01, _thread.interrupt_main).start()
    elif str(event.exc_value) != "Event loop is closed":  # Orbax's reads, after one has failed.
        sys.__unraisablehook__(event)


def _set_up_process() -> None:
    sys.unraisablehook = _on_discarded
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be in any script, and locales not.
        sys.stdout.reconfigure(errors="backslashreplace")
    # A second start then compiles nothing.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for name in ("absl", "asyncio"):  # Orbax logs the error that it raises, once for each array.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # It logs every retry.
    log = logging.getLogger("egojax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
