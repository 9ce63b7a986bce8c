"""A session's settings."""

from dataclasses import dataclass


@dataclass
class SessionOptions:
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
