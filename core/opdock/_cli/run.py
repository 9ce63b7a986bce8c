"""`opdock run`."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from opdock._cli.models import add_model_arguments, model_path
from opdock._cli.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", type=Path, metavar="FILE.npz", help="save the outputs")
    parser.add_argument(
        "--providers",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        metavar="A,B",
        help="the priority list (default: cpu-jit,cpu-numpy)",
    )


def main(arguments: Namespace) -> int:
    from opdock._cli.feeds import gather_feeds
    from opdock._cli.outputs import describe, save
    from opdock._ir.types import TensorType
    from opdock._session.session import InferenceSession

    session = InferenceSession(model_path(arguments.model), providers=arguments.providers)
    feeds, generated = gather_feeds(session, arguments.input, arguments.seed)
    for name in generated:
        kind = TensorType(feeds[name].dtype, feeds[name].shape)
        print(f"Input {name!r} was not given: generated as {kind} from seed {arguments.seed}.", file=sys.stderr)
    outputs = dict(zip((item.name for item in session.get_outputs()), session.run(None, feeds)))
    for name, value in outputs.items():
        print(f"{printable(name)}: {describe(value)}")
    counts = Counter(row.provider for row in session.placement() if row.provider != "core")
    shares = [f"{name} ({count} node{'s' * (count > 1)})" for name, count in counts.most_common()]
    print(f"Ran on {', '.join(shares) or 'no provider: nothing is left to compute'}.")
    if arguments.output:
        save(outputs, arguments.output)
    return 0
