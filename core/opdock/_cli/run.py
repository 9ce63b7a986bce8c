"""`opdock run`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from opdock._cli.arguments import add_input_arguments, add_model_arguments, add_providers_argument
from opdock._cli.hub import model_path
from opdock._cli.text import printable, ran_on


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.npz", help="save the outputs")
    add_providers_argument(parser)


def main(arguments: Namespace) -> int:
    from opdock._cli.feeds import gather_feeds
    from opdock._cli.outputs import describe, save
    from opdock._diagnostics.subject import check_writable
    from opdock._session.session import InferenceSession

    check_writable(arguments.output)
    path = model_path(arguments.model)
    feeds = gather_feeds(path, arguments)
    session = InferenceSession(path, providers=arguments.providers)
    outputs = dict(zip((item.name for item in session.get_outputs()), session.run(None, feeds)))
    for name, value in outputs.items():
        print(f"{printable(name)}: {describe(value)}")
    counts = Counter(row.provider for row in session.placement() if row.provider != "core")
    print(ran_on(dict(counts.most_common())))
    if arguments.output:
        save(outputs, arguments.output)
    return 0
