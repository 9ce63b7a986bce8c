"""`opdock new-provider`."""

import re
from argparse import ArgumentParser, Namespace
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from string import Template

from opdock.errors import Fail, InvalidArgument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the provider's, such as acme-npu")
    parser.add_argument("--folder", type=Path, help="the folder to make. The default is opdock-NAME")
    parser.add_argument(
        "--kind",
        choices=["kernels", "engine"],
        default="kernels",
        help="a function for each operator (the default), or a wrapper of an engine that reads ONNX files",
    )


def main(arguments: Namespace) -> int:
    from opdock import _plugins
    from opdock._contract.hooks import API_VERSION
    from opdock._writing import write_files

    name = arguments.name
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise InvalidArgument(f"The name {name!r} must be lower-case letters, digits and hyphens, as in acme-npu.")
    folder, module = arguments.folder or Path(f"opdock-{name}"), f"opdock_{name.replace('-', '_')}"
    if name in _plugins.installed().providers or find_spec(module):
        raise InvalidArgument(f"A provider {name!r} or a package {module} is already installed. Choose another name.")
    fields = {"name": name, "module": module, "Name": name.title().replace("-", ""), "api": API_VERSION}
    files = {
        folder / path.replace("package/", f"{module}/"): Template(text).substitute(fields).encode()
        for path, text in (_templates("common") | _templates(arguments.kind)).items()
    }
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        raise Fail(f"{folder} already exists, and is left as it is.") from None
    for parent in {path.parent for path in files}:
        parent.mkdir(exist_ok=True)
    write_files(files)
    print("\n".join(map(str, sorted(files))))
    print(f'\nNext:\n    cd {folder}\n    pip install --editable ".[test]"\n    pytest')
    return 0


def _templates(kind: str) -> dict[str, str]:
    """By the path to write. In a template's name, "+" stands for the separator."""
    files = (resources.files(__package__) / "templates" / kind).iterdir()
    return {file.name.removesuffix(".in").replace("+", "/"): file.read_text("utf-8") for file in files}
