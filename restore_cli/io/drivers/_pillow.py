"""What the JPEG and WebP drivers share: decoding by Pillow, and encoding through imageio."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageFile
lazy import imageio.v3 as iio

from restore_cli.io.dataset import ImageDataset, ImageHeader, LazyPixels


def build_header(
    format_name: str, image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]
) -> ImageHeader:
    """Describe an open image.

    The drivers call a plugin's class instead of `Image.open`, whose size limit is a global of the
    host process. `io.images` applies its own limit.
    """

    def read_all() -> np.ndarray:
        with reopen() as decoded:
            return np.array(decoded)

    channel_count = len(image.getbands())
    shape = (image.height, image.width, channel_count)[: 2 + (channel_count > 1)]
    return ImageHeader(
        format=format_name,
        pixels=LazyPixels(shape, np.dtype(np.uint8), read_all),
        axes="yxc"[: len(shape)],
        has_alpha=image.mode == "RGBA",
        icc_profile=image.info.get("icc_profile") or None,
        xmp=image.info.get("xmp") or None,
    )


def encode_image(dataset: ImageDataset, path: Path, extension: str, **options: Any) -> None:
    # Given a file, Pillow writes to its descriptor and misses a short write on a full disk.
    options = {name: value for name, value in options.items() if value is not None}
    pixels = np.asarray(dataset.pixels)
    path.write_bytes(
        iio.imwrite("<bytes>", pixels, plugin="pillow", extension=extension, **options)
    )
