"""The `opdock-webnn` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from opdock.errors import InvalidArgument, OpdockError
from opdock.toolkit import printable
from opdock_webnn import LimitError

_Value = TypeVar("_Value")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    os.environ.pop("OPDOCK_PROVIDERS", None)  # they would take nodes away from webnn
    from opdock_webnn.export.decoder import export_decoder
    from opdock_webnn.export.plain import export_model

    try:
        sizes, samples = _once_each(arguments.dim, "--dim"), _once_each(arguments.input, "--input")
        model, folder, limits = arguments.model, arguments.output, arguments.limits
        if arguments.cache:
            warnings = export_decoder(model, folder, arguments.cache, sizes, samples, limits)
        else:
            warnings = export_model(model, folder, sizes, samples, limits, arguments.generate_missing)
    except (OpdockError, LimitError, OSError) as error:
        print(f"opdock-webnn: {error if isinstance(error, OpdockError) else printable(str(error))}", file=sys.stderr)
        return 1
    for line in warnings:
        print(printable(line), file=sys.stderr)
    print(printable(f"Wrote {arguments.output}. To check it, serve that folder and open it in a browser with WebNN."))
    return 0


def _once_each(pairs: Sequence[tuple[str, _Value]], option: str) -> dict[str, _Value]:
    named = dict(pairs)
    for name, value in pairs:
        if named[name] != value:
            raise InvalidArgument(f"{option} is given twice for {name!r}.")
    return named


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opdock-webnn", description="Take ONNX models to the browser.")
    summary = "Write an ES module that builds the model with navigator.ml, its weights, and a page that checks it."
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "export", help=summary, description=summary
    )
    command.add_argument("model", type=Path, metavar="MODEL", help="an ONNX file")
    command.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    command.add_argument(
        "--dim", type=_size, action="append", default=[], metavar="NAME=N", help="the size of a free dimension"
    )
    command.add_argument(
        "--input",
        type=_sample,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a .npy file for the page to check with, instead of seeded values. It also fixes that input's shape",
    )
    command.add_argument(
        "--generate-missing", action="store_true", help="use seeded values for the inputs that --input leaves out"
    )
    command.add_argument(
        "--cache",
        type=_capacity,
        metavar="N",
        help="export a decoder, with a cache of N tokens that stays in MLTensors",
    )
    command.add_argument(
        "--limits", metavar="BROWSER", help='refuse what a browser would: "chromium", or its opSupportLimits() as JSON'
    )
    return parser


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N")
    return name, int(size)


def _capacity(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _sample(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FILE")
    return name, Path(path)
