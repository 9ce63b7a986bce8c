"""A real cluster of two nodes, which listens on loopback and contacts nothing else."""

import os
import secrets
import tempfile
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
PLUGINS = Path(__file__).with_name("plugins")

# Ray reads some of these when it is imported, and its processes inherit them.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    # Otherwise a node finds its address by connecting to a public name server, and listens on every interface.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Otherwise any call outside the fixture would start a cluster with Ray's defaults.
    RAY_ENABLE_AUTO_CONNECT="0",
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
)


def node_options(**resources):
    from ray._private.accelerators import get_all_accelerator_resource_names

    return {
        "node_ip_address": LOOPBACK,
        # Room for an actor with two CPUs, but not for two, and for the tasks that read.
        "num_cpus": 3,
        # Ray looks for any accelerator whose count is not given, and asks a cloud's metadata server about some.
        "num_gpus": 0,
        "resources": dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0) | resources,
    }


@pytest.fixture(scope="session")
def cluster():
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    from opdock import _plugins

    # The folder's name is short, because Ray's sockets are in it.
    with tempfile.TemporaryDirectory(prefix="ray") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # or Ray would keep one in the home folder
        # Even with the dashboard and usage reports off, this process would ask three clouds' metadata servers.
        patch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)

        metadata = Path(folder, "plugins", "probe-1.dist-info")
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: probe\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text("[opdock]\nprobe = opdock_probe\n")
        for path in (PLUGINS, metadata.parent):
            patch.syspath_prepend(path)
            patch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
        _plugins.installed.cache_clear()

        nodes = Cluster()
        try:
            settings = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
            nodes.add_node(**node_options(), include_dashboard=False, no_monitor=True, _system_config=settings)
            nodes.add_node(**node_options(worker=1))
            ray.init(nodes.address, log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
            _plugins.installed.cache_clear()


@pytest.fixture
def replace_worker_node(cluster):
    """A function that kills the second node without warning, and starts another."""

    def replace():
        (node,) = cluster.worker_nodes
        cluster.remove_node(node, allow_graceful=False)
        cluster.add_node(**node_options(worker=1))

    return replace
