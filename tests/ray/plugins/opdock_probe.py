"""A provider that tells the tests where and how it runs. It takes Neg, and writes to its option `folder`."""

import json
import os
import time
import uuid
from pathlib import Path

import ray

from opdock.errors import ProviderUnavailable
from opdock.plugin import KernelProvider, KernelSet, ProviderSpec, hookimpl

OPDOCK_API = 1
KERNELS = KernelSet({"": 21})
SETTINGS = {}
"""The options of this process's session, and what it reports."""


@KERNELS.kernel("Neg")
def neg(x):
    """The first actor to meet the option `hang_at` says so, and waits to be killed."""
    if SETTINGS.get("hang_at") in x and not Path(SETTINGS["folder"], "hanging").exists():
        report("hanging")
        time.sleep(120)
    return -x


class Probe(KernelProvider):
    """Like a GPU, it works only on the workers."""

    def __init__(self, context):
        super().__init__(context)
        runtime = ray.get_runtime_context()
        if runtime.worker.mode != ray.WORKER_MODE:
            raise ProviderUnavailable("this is the driver")
        SETTINGS.update(context.options, process=os.getpid(), node=runtime.get_node_id(), threads=context.threads)
        report(f"{uuid.uuid4()}.session")


def report(name):
    staged = Path(SETTINGS["folder"], str(uuid.uuid4()))
    staged.write_text(json.dumps(SETTINGS))
    staged.rename(staged.with_name(name))


@hookimpl
def opdock_providers():
    return [ProviderSpec("probe", Probe)]


@hookimpl
def opdock_kernels(provider):
    return KERNELS if provider == "probe" else None
