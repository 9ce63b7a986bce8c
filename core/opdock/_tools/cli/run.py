"""`opdock run`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from opdock._tools.cli.arguments import Once, add_input_arguments, add_model_arguments, add_providers_argument
from opdock._tools.cli.hub import model_path
from opdock._tools.cli.progress import progress_line
from opdock._tools.cli.text import FIXED_SHAPES, counted, ran_on, show, text_stream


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
    from opdock._tools.diagnostics.inputs import ModelInputs
    from opdock._tools.diagnostics.model_files import model_files
    from opdock._tools.diagnostics.placements import fallen_back, nodes_by_provider
    from opdock._tools.diagnostics.static_shapes import fixed_if_needed, has_fixed_shapes

    archive = None if arguments.output is None else OutputArchive(arguments.output)
    path = model_path(arguments.model)
    load = partial(InferenceSession, path, providers=arguments.providers)
    with progress_line():
        if arguments.size:  # the shapes come first, since they may have to be fixed
            given = FeedArguments.of_file(path, arguments)
            session = fixed_if_needed(load, InferenceSession.placement, given.shapes())
        else:  # a warm session knows its inputs without parsing the model
            session = load()
            given = FeedArguments(ModelInputs.of_planned(session._planner), arguments)
    if archive:
        locations = {place.location for place in session._planner.loader.source.external.taken}
        archive.check(given.inputs.output_names, {**given.files, **model_files(path, locations)})
    (feeds,) = given.gather()
    with progress_line(), given.advising():
        outputs = dict(zip(given.inputs.output_names, session.run(None, feeds)))
    if archive:  # before printing, which `| head` can end
        archive.save(outputs)
    placements = session.placement()
    summary = ran_on(nodes_by_provider(placements))
    if count := len(fallen_back(placements)):
        summary += f" {counted(count, 'node')} fell back, and `opdock explain` says why."
    lines = [f"{name}: {describe(value)}" for name, value in outputs.items()]
    show([*lines, *[FIXED_SHAPES] * has_fixed_shapes(session._planner), summary], text_stream(arguments.output))
    return 0
