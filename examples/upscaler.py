"""Upscale images on an OpenCL device, as a game would its frames: without holding up the loop that draws them.

    pip install ".[image]" ./plugins/opencl
    python examples/upscaler.py photo.png --size 1920x1080 [--model upscaler.onnx] [--output FOLDER]

The model may be any that maps float32 [1, 3, height, width], from 0 to 1, to a larger image. Without one, a 2x Lanczos
filter stands in, written as the last two layers of a sub-pixel network.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from PIL import Image, ImageOps

import opdock

DEVICE = "opencl-gpu"
FRAME_SECONDS, BUDGET_SECONDS = 1 / 60, 0.0002


def lanczos_model():
    distances = np.arange(-3, 4) - np.array([[-0.25], [0.25]])
    taps = np.sinc(distances) * np.sinc(distances / 3) * (abs(distances) < 3)
    taps /= taps.sum(1, keepdims=True)
    weights = np.tile(np.einsum("ai,bj->abij", taps, taps).reshape(4, 1, 7, 7), (3, 1, 1, 1))
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        lanczos (float[1, 3, height, width] x) => (float[1, 3, ?, ?] y) <int64[8] margin = {0, 0, 3, 3, 0, 0, 3, 3}> {
            padded = Pad <mode = "edge"> (x, margin)
            phases = Conv <group = 3> (padded, weights)
            y = DepthToSpace <blocksize = 2, mode = "CRD"> (phases)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), "weights"))
    return model


def with_resize(model, width, height):
    """The model followed by a Resize, so that its fixed factor can fill any screen without leaving the device."""
    if next(each.version for each in model.opset_import if not each.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)  # for a Resize that needs no scales
    graph, shape = model.graph, [1, 3, height, width]
    graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), "screen_shape"))
    graph.node.append(
        helper.make_node("Resize", [graph.output[0].name, "", "", "screen_shape"], ["screen"], mode="cubic")
    )
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("screen", onnx.TensorProto.FLOAT, shape))
    return model


class Upscaler:
    def __init__(self, model, width, height):
        self.session = opdock.InferenceSession(with_resize(model, width, height), providers=[DEVICE])
        self.screen = opdock.OrtValue.ortvalue_from_shape_and_type([1, 3, height, width], np.float32, DEVICE)
        self.binding = self.session.io_binding()
        self.binding.bind_ortvalue_output("screen", self.screen)

    def begin(self, frame):
        """A run to advance, from a frame that is on the device into `screen`, which stays there."""
        self.binding.bind_ortvalue_input(self.session.get_inputs()[0].name, frame)
        return self.session.steps(self.binding)


def load_frame(path):
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), np.float32) / 255
    return opdock.OrtValue.ortvalue_from_numpy(pixels.transpose(2, 0, 1)[None], DEVICE)


def save_frame(frame, path):
    """This is the only download, and the only wait for the device."""
    pixels = frame.numpy()[0].transpose(1, 2, 0).clip(0, 1)
    Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(path)


def size(text):
    width, height = map(int, text.split("x"))
    return width, height


def main():
    parser = argparse.ArgumentParser(description="Upscale images on an OpenCL device.")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--size", type=size, default=(1920, 1080), metavar="WIDTHxHEIGHT")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--output", type=Path, default=Path("upscaled"), metavar="FOLDER")
    arguments = parser.parse_args()
    upscaler = Upscaler(onnx.load(arguments.model) if arguments.model else lanczos_model(), *arguments.size)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for path in arguments.images:
        run, frames = upscaler.begin(load_frame(path)), 1
        while not run.advance(BUDGET_SECONDS):
            time.sleep(FRAME_SECONDS)  # a game would draw its next frame here
            frames += 1
        save_frame(upscaler.screen, target := arguments.output / f"{path.stem}-upscaled.png")
        print(f"{target}: spread over {frames} frames")


if __name__ == "__main__":
    main()
