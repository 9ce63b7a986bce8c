"""Decoding images, with Pillow."""

import io

import numpy as np

from opdock import errors
from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.registry import kernel

# Only those of the standard. Pillow reads many more, some by starting other programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")
_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}


@kernel("ImageDecoder")
class ImageDecoder:
    def __init__(self, *, pixel_format: str) -> None:
        self._mode, self._reversed = choose(_MODES, pixel_format, "pixel_format"), pixel_format == "BGR"
        try:
            from PIL import Image
        except ImportError:
            message = "ImageDecoder needs Pillow. Install opdock with its extra `image`, or run: pip install pillow"
            raise errors.NotImplemented(message) from None
        self._pillow = Image

    def __call__(self, encoded: Array) -> Array:
        try:
            with self._pillow.open(io.BytesIO(encoded.tobytes()), formats=_FORMATS) as image:
                is_deep = image.mode.startswith("I")  # 16-bit grey, which `convert` would clip and not scale
                shallow = self._pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if is_deep else image
                pixels = np.atleast_3d(np.array(shallow.convert(self._mode)))
        except self._pillow.DecompressionBombError as error:
            raise ValueError(str(error)) from error
        except (OSError, SyntaxError, ValueError, EOFError):
            return np.zeros((0, 0, len(self._mode)), np.uint8)  # the standard's answer to a stream that is no image
        return pixels[..., ::-1] if self._reversed else pixels
