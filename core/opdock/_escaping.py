"""Keeping a model's text from acting on a terminal, or passing for lines of our own."""

import logging


def printable(item: object) -> str:
    """The item's text on one line, with Python's escapes for control characters, bidi overrides and the like.

    Backslashes stay as they are, so escaping twice changes nothing.
    """
    text = str(item)
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _escape_record(record: logging.LogRecord) -> bool:
    if not (message := record.getMessage()).isprintable():
        record.msg, record.args = printable(message), ()
    return True


logging.getLogger("opdock").addFilter(_escape_record)
