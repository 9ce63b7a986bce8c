"""`opdock run`."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from opdock._tools.cli.arguments import Once, add_input_arguments, add_model_arguments, add_providers_argument
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.text import ran_on, show, text_stream


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("--output", action=Once, metavar="FILE.npz", help="save the outputs")
    add_providers_argument(parser)


def main(arguments: Namespace) -> int:
    from opdock._session.session import InferenceSession
    from opdock._tools.cli.archive import OutputArchive
    from opdock._tools.cli.feeds import FeedArguments
    from opdock._tools.cli.outputs import describe
    from opdock._tools.diagnostics.model_files import model_files

    path, archive = model_path(arguments.model), None
    given = FeedArguments(path, arguments)
    if arguments.output is not None:
        names = [output.name for output in given.outline.graph.output]
        archive = OutputArchive(arguments.output, names, {**given.files, **model_files(path, given.outline)})
    feeds = given.gather()
    with progress_line():
        session = InferenceSession(path, providers=arguments.providers)
        outputs = dict(zip((item.name for item in session.get_outputs()), session.run(None, feeds)))
    if archive:  # before printing, which `| head` can end
        archive.save(outputs)
    counts = Counter(row.provider for row in session.placement() if row.provider != "core")
    lines = [f"{name}: {describe(value)}" for name, value in outputs.items()]
    show([*lines, ran_on(dict(counts.most_common()))], text_stream(arguments.output))
    return 0
