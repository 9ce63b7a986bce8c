"""The `opdock` command.

Each command is a line in `_COMMANDS` and a module of that name, with `add_arguments(parser)` and
`main(arguments)`, which returns an exit status. It reports a failure by raising an `OpdockError`, and
imports NumPy and onnx only inside `main`, so that `--help` is quick.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from opdock import __version__
from opdock._escaping import printable
from opdock.errors import OpdockError

_COMMANDS = {
    "run": "Run a model and show its outputs.",
    "explain": "Show what planning makes of a model: passes, partitions, transfers, memory and fallbacks.",
    "profile": "Time each step of a model.",
    "bench": "Time a model on several lists of providers, and on onnxruntime.",
    "compare": "Find the first node whose result departs from cpu-numpy's.",
    "exec": "Run a Python program with opdock in place of onnxruntime.",
    "cache": "Show the cache's folder and its size, or clear it.",
    "providers": "List the installed providers.",
    "kernels": "List the installed kernels, or check them against a saved list.",
    "new-provider": "Write a package with a provider and its tests, to start from.",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if sys.stdout is None:
        return _fail("Standard output is closed. To discard it, send it to /dev/null.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's text may be beyond the terminal's encoding
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        _drop_unwritable_output()
        return 1
    except OpdockError as error:
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"There is not enough memory. {error}".strip())
    except OSError as error:  # as when standard output is on a full disk
        _drop_unwritable_output()
        return _fail(printable(error))
    except KeyboardInterrupt:
        return 130
    return status


def _fail(message: str) -> int:
    print(f"opdock: {message}", file=sys.stderr)
    return 1


def _drop_unwritable_output() -> None:
    """Python would complain again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opdock", description="An ONNX inference runtime.")
    parser.add_argument("--version", action="version", version=f"opdock {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser
