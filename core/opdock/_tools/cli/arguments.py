"""The arguments that name a model, its inputs and its providers."""

import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

_Size = int | tuple[int, ...]
_NEXT_OPTION = re.compile(r"[:,]\s*(?=[\w.-]+=)")
_NEXT_PROVIDER = re.compile(r",(?!\s*[\w.-]+=)")


class Once(Action):
    """For an option that names a file. argparse would silently drop all but the last."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            raise ArgumentError(self, "it can be given only once")
        setattr(namespace, self.dest, value)


class _Sizes(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, option: str | None = None) -> None:
        name, size = value
        if namespace.size.get(name, size) != size:
            raise ArgumentError(self, f"{name!r} is given two sizes")
        namespace.size = {**namespace.size, name: size}


def add_model_arguments(parser: ArgumentParser, timed: bool = False) -> None:
    """A command that is `timed` takes several sizes for a dimension, and a decoder's tokens."""
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or hf://OWNER/REPO/PATH")
    parser.add_argument(
        "--size",
        action=_Sizes,
        default={},
        type=_sizes if timed else _one_size,
        metavar="NAME=N",
        help="the size of a free dimension, as in height=400, or the shape of an input, as in x=1x3x400x450"
        + "; several, as in height=200,400, are run in turn" * timed,
    )
    if timed:
        summary = "run a decoder's loop: a prompt, and then so many tokens one at a time"
        parser.add_argument("--tokens", type=whole_number, default=0, metavar="N", help=summary)


def add_input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="an input from a .npy, .npz, .pb or .json file; with no --input at all, the inputs are generated",
    )
    parser.add_argument("--generate-missing", action="store_true", help="generate the inputs that --input leaves out")
    parser.add_argument("--seed", type=whole_number, default=0, help="the seed of generated inputs (default: 0)")


def add_providers_argument(parser: ArgumentParser) -> None:
    summary = "the priority list, with any options as in opencl-gpu:device=1 (default: cpu-jit,cpu-numpy)"
    parser.add_argument("--providers", type=provider_list, metavar="A,B", help=summary)


def add_threads_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=whole_number, default=0, metavar="N", help="(default: one for each core)")


def provider_list(text: str) -> list[tuple[str, dict[str, str]]]:
    """From NAME:OPTION=VALUE:OPTION=VALUE,NAME. A value may hold a colon, as a path or an address does."""
    return [_provider(entry.strip()) for entry in _NEXT_PROVIDER.split(text) if entry.strip()]


def _provider(entry: str) -> tuple[str, dict[str, str]]:
    name, *settings = _NEXT_OPTION.split(entry)
    if not name or ":" in name or "=" in name:
        raise ArgumentTypeError(f"{entry!r} does not have the form NAME or NAME:OPTION=VALUE")
    options = {key: value.strip() for key, _, value in (setting.partition("=") for setting in settings)}
    if len(options) < len(settings):
        raise ArgumentTypeError(f"{entry!r} sets an option twice")
    return name.strip(), options


def _sizes(text: str) -> tuple[str, tuple[_Size, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"{text!r} does not have the form NAME=N or NAME=NxNxN")
    shapes = (tuple(whole_number(number.strip()) for number in size.split("x")) for size in sizes.split(","))
    return name, tuple(shape if len(shape) > 1 else shape[0] for shape in shapes)


def _one_size(text: str) -> tuple[str, tuple[_Size, ...]]:
    name, sizes = _sizes(text)
    if len(sizes) > 1:
        raise ArgumentTypeError(f"{text!r} has several sizes, which only bench and profile take. A shape is NxNxN")
    return name, sizes


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
