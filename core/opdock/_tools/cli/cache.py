"""`opdock cache`."""

from argparse import ArgumentParser, Namespace

from opdock._tools.cli.text import byte_size, counted, show


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["clear"], help="remove all that opdock has put there")


def main(arguments: Namespace) -> int:
    from opdock._cache import pruning
    from opdock._cache.folder import root, size_limit

    limit = size_limit()
    if arguments.action == "clear":
        size = pruning.total_size()
        pruning.clear()
        show([f"Removed {byte_size(size)} from {root()}."])
        return 0
    if limit:
        pruning.prune(limit)
    bound = f"Saved models may take {byte_size(limit)}." if limit else "It is turned off."
    show(
        [
            str(root()),
            f"It holds {byte_size(pruning.total_size())}, with {counted(pruning.model_count(), 'model')}. {bound}",
        ]
    )
    return 0
