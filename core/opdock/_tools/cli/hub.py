"""Finding the model that an argument names, which may be on Hugging Face."""

from pathlib import Path

from opdock.errors import InvalidArgument, NoSuchFile

_HUB = "hf://"


def model_path(model: str) -> Path:
    """The local file, downloaded with its external data if it is on Hugging Face."""
    if not model.startswith(_HUB):
        return Path(model)
    owner, name, file = [*model.removeprefix(_HUB).split("/", 2), "", ""][:3]
    if not (owner and name and file):
        raise InvalidArgument(f"{model!r} does not have the form hf://OWNER/REPO/PATH.")
    path = _download(f"{owner}/{name}", file)
    for location in _external_files(path):
        _download(f"{owner}/{name}", (Path(file).parent / location).as_posix())
    return path


def _download(repository: str, file: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InvalidArgument("hf:// needs opdock's extra `hub`. Get it with: pip install huggingface_hub") from None
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # its errors come from several libraries, with no common base
        reason = " ".join(str(error).split())
        raise NoSuchFile(f"Cannot download {file!r} from {repository!r}: {reason}") from error


def _external_files(path: Path) -> set[str]:
    from opdock._load.source import Source
    from opdock._tools.diagnostics.model_files import data_locations

    return data_locations(Source(path).outline())
