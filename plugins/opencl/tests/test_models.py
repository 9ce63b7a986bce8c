import numpy as np
import pyopencl as cl
import pytest
import workloads

import networks
import opdock
from on_device import PROVIDER, assert_like_numpy, in_every_setting, kernels_of, noise, open_session
from opdock_opencl.runtime.weights import DeviceWeights
from support import count_calls, node_model

pytestmark = pytest.mark.usefixtures("one_gpu_tile")


@in_every_setting
@pytest.mark.parametrize("network", networks.NETWORKS)
def test_a_network_gives_numpys_results_and_a_new_shape_builds_nothing(network, options, monkeypatch):
    proto, feeds = network()
    session = assert_like_numpy(proto, feeds(13), **options)
    built = count_calls(monkeypatch, cl, "Program")
    for size in 16, 37, 6:
        assert_like_numpy(proto, feeds(size), session)
    assert not built


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("network", networks.WITHOUT_LAYOUTS)
def test_other_kinds_of_model_need_no_fallback_and_build_nothing_for_a_new_shape(network, schedule, monkeypatch):
    proto, feeds = network()
    session = assert_like_numpy(proto, feeds(13), schedule=schedule)
    built = count_calls(monkeypatch, cl, "Program")
    for size in 16, 137, 6:
        assert_like_numpy(proto, feeds(size), session)
    assert not built


def test_a_table_and_the_product_that_is_tied_to_it_stay_packed_and_share_their_memory(monkeypatch):
    uploads = count_calls(monkeypatch, DeviceWeights, "constant")
    open_session(networks.language_model()[0])
    assert sorted(array.nbytes for _, array in uploads if array.dtype == np.uint32) == [64 * 16, 80 * 16]


def test_layers_get_their_own_kernels_with_the_epilogues_inside():
    proto, feeds = networks.classifier()
    kernels = [name.rstrip(".x0123456789") for name in kernels_of(open_session(proto, schedule="cpu"), feeds(13))]
    winograd = ["winograd.survey", "winograd.survey", "winograd.input", "winograd", "winograd.output"]
    assert kernels[1:11] == ["pad", "conv", "pool", *winograd, "depthwise", "conv"]
    assert not [name for name in kernels_of(open_session(proto, winograd=False), feeds(13)) if "winograd" in name]


def test_a_transposed_convolution_to_three_channels_is_a_few_ordinary_products():
    proto, feeds = node_model("ConvTranspose", [noise(1, 48, 9, 7), noise(48, 3, 9, 9)], constant=(1,), strides=[2, 2])
    session = assert_like_numpy(proto, feeds)
    assert sum(name.startswith("conv.") for name in kernels_of(session, feeds)) == 4


def test_winograd_in_several_rounds():
    inputs = [noise(1, 32, 150, 170), noise(32, 32, 3, 3)]
    proto, feeds = node_model("Conv", inputs, constant=(1,), pads=[1, 0, 2, 1])
    assert kernels_of(assert_like_numpy(proto, feeds, schedule="cpu"), feeds).count("winograd.input") > 1


def test_resnet_is_one_upload_and_one_download_and_none_when_bound(tmp_path, monkeypatch):
    session, x = open_session(workloads.resnet50(tmp_path)), noise(1, 3, 224, 224)
    (first,) = session.run(None, {"x": x})
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", opdock.OrtValue.ortvalue_from_numpy(x, PROVIDER))
    binding.bind_output(session.get_outputs()[0].name, PROVIDER)
    copies = count_calls(monkeypatch, cl, "enqueue_copy")
    waits = count_calls(monkeypatch, cl.CommandQueue, "finish")

    def transfers():
        ends = [[isinstance(end, np.ndarray) for end in call[1:]] for call in copies]
        return ["download" if to_host else "upload" for to_host, from_host in ends if to_host or from_host]

    session.run(None, {"x": x})
    assert transfers() == ["upload", "download"]
    copies.clear()
    session.run_with_iobinding(binding)
    assert not transfers() and not waits
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], first)
    (wanted,) = opdock.InferenceSession(tmp_path / "resnet50.onnx").run(None, {"x": x})
    np.testing.assert_allclose(first, wanted, atol=1e-4 * np.abs(wanted).max())
