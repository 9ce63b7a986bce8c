"""`opdock exec`."""

import os
import subprocess
import sys
from argparse import REMAINDER, ArgumentParser, Namespace

from opdock._tools.dropin.importer import environment_for_children
from opdock.errors import InvalidArgument


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("-m", dest="module", nargs=REMAINDER, help="a module and its arguments, as for python -m")
    parser.add_argument("script", nargs=REMAINDER, metavar="SCRIPT", help="a script and its arguments")


def main(arguments: Namespace) -> int:
    # argparse ends a remainder at "--", and gives what follows to the next one.
    program = ["-m", *arguments.module, *arguments.script] if arguments.module else arguments.script
    if not program:
        raise InvalidArgument("Name a script to run, or a module with -m.")
    command, environment = [sys.executable, *program], environment_for_children()
    if os.name != "nt":  # there, exec would return to the shell at once
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
