"""What a context takes: this implementation's limits, narrowed to a browser's if it is to predict one."""

import json
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

from opdock_webnn.api.operands import Described
from opdock_webnn.api.support import own_limits
from opdock_webnn.errors import LimitError

BrowserLimits: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
"""The word "chromium", or the result of a browser's `opSupportLimits()` as a JSON file or a dict."""

_NOTHING = {"dataTypes": [], "rankRange": {"min": 0, "max": 0}}


class Limits:
    def __init__(self, browser: BrowserLimits | None) -> None:
        self.table = own_limits()
        if browser is not None:
            try:
                self.table = _narrowed(self.table, _read(browser))
            except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
                raise TypeError(
                    f'limits must be "chromium" or the JSON of a browser\'s opSupportLimits(): {error!r}'
                ) from None

    @property
    def are_litert(self) -> bool:
        """Of Chromium's back ends, LiteRT is the one that prefers channels last."""
        return bool(self.table["preferredInputLayout"] == "nhwc")

    def check(self, operand: Described, role: str, operator: str | None = None) -> None:
        """`role` is an operand's name in the operator, or with no operator "input", "constant" or "output"."""
        limit = self.table[operator][role] if operator else self.table[role]
        types, least, most = limit["dataTypes"], limit["rankRange"]["min"], limit["rankRange"]["max"]
        if not types:
            raise LimitError("this context does not support it")
        if operand.data_type not in types:
            raise LimitError(f"{role} is {operand.data_type}, and must be one of {', '.join(types)}")
        # Chromium lists a least rank of 1 for gather's output, and yet gathers scalars.
        if operand.rank > most or (operand.rank < least and role != "output"):
            wanted = least if least == most else f"{least} to {most}"
            raise LimitError(f"{role} has rank {operand.rank}, and must have rank {wanted}")
        self.check_size(operand, role)

    def check_size(self, tensor: Described, role: str) -> None:
        if tensor.byte_length > self.table["maxTensorByteLength"]:
            raise LimitError(f"{role} is {tensor}, which is more than {self.table['maxTensorByteLength']:,} bytes")


def _read(browser: BrowserLimits) -> Mapping[str, Any]:
    if isinstance(browser, Mapping):
        return browser
    file = files("opdock_webnn.api") / "chromium.json" if browser == "chromium" else Path(browser)
    return json.loads(file.read_bytes())


def _narrowed(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    table = {
        "preferredInputLayout": theirs.get("preferredInputLayout", "nchw"),
        "maxTensorByteLength": min(ours["maxTensorByteLength"], theirs.get("maxTensorByteLength", float("inf"))),
        **{role: _common(ours[role], theirs[role]) for role in ("input", "constant", "output")},
    }
    for operator, operands in ours.items():
        if operator not in table:
            # An operator that the browser does not list is one that it lacks. An operand is merely not limited.
            listed = theirs.get(operator, dict.fromkeys(operands, _NOTHING))
            table[operator] = {role: _common(limit, listed.get(role, limit)) for role, limit in operands.items()}
    return table


def _common(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    ranks = ours["rankRange"], theirs.get("rankRange", ours["rankRange"])
    return {
        "dataTypes": [name for name in ours["dataTypes"] if name in theirs["dataTypes"]],
        "rankRange": {"min": max(each["min"] for each in ranks), "max": min(each["max"] for each in ranks)},
    }
