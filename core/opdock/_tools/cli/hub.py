"""Finding the model that an argument names, which may be on Hugging Face."""

import re
from pathlib import Path
from urllib.parse import unquote

from opdock.errors import InvalidArgument, NoSuchFile

_HUB = "hf://"
_ADDRESS = re.compile(
    r"(?:(?P<kind>model|dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>.+)"
)


def model_path(model: str) -> Path:
    """The local file, downloaded with its external data if it is on Hugging Face."""
    if not model.startswith(_HUB):
        return Path(model)
    if not (address := _ADDRESS.fullmatch(model.removeprefix(_HUB))):
        raise InvalidArgument(
            f"{model!r} does not have the form hf://OWNER/REPO/PATH or hf://OWNER/REPO@REVISION/PATH."
        )
    path = _download(address, address["file"])
    for location in _external_files(path):
        _download(address, (Path(address["file"]).parent / location).as_posix())
    return path


def _download(address: re.Match[str], file: str) -> Path:
    repository, revision = address["repository"], address["revision"] and unquote(address["revision"])
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InvalidArgument("hf:// needs opdock's extra `hub`. Get it with: pip install huggingface_hub") from None
    try:
        return Path(hf_hub_download(repository, file, repo_type=address["kind"], revision=revision))
    except Exception as error:  # its errors come from several libraries, with no common base
        reason = " ".join(str(error).split())
        raise NoSuchFile(f"Cannot download {file!r} from {repository!r}: {reason}") from error


def _external_files(path: Path) -> set[str]:
    from opdock._load.source import Source
    from opdock._tools.diagnostics.model_files import data_locations

    return data_locations(Source(path).outline())
