"""The arguments that name a model, its inputs and its providers."""

import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from typing import Any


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


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or hf://OWNER/REPO/PATH")
    parser.add_argument(
        "--size",
        action=_Sizes,
        default={},
        type=_size,
        metavar="NAME=N",
        help="the size of a free dimension, as in height=400, or the shape of an input, as in x=1x3x400x450",
    )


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
    parser.add_argument(
        "--providers", type=provider_list, metavar="A,B", help="the priority list (default: cpu-jit,cpu-numpy)"
    )


def add_threads_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--threads", type=whole_number, default=0, metavar="N", help="(default: one for each core)")


def provider_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _size(text: str) -> tuple[str, int | tuple[int, ...]]:
    name, _, size = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"{text!r} does not have the form NAME=N or NAME=NxNxN")
    numbers = tuple(map(whole_number, re.split("[x,]", size)))
    return name, numbers if len(numbers) > 1 else numbers[0]


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
