"""PSF files: their axes, and the warnings of their readers."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from restore_cli import RestoreError, psf_loader
from restore_cli.engine.core.raster import Raster
from restore_cli.io.formats import SUFFIXES

BINOMIAL = np.array([1.0, 4, 6, 4, 1])


@pytest.mark.parametrize("photometric", [None, "minisblack", "rgb"])
def test_narrow_volume_is_not_taken_for_color(tmp_path, photometric):
    volume = np.einsum("z,y,x", BINOMIAL, [1, 2, 1], [1, 3, 1]).transpose()
    path = tmp_path / ("psf.tif" if photometric else "psf.npy")
    if photometric:
        tifffile.imwrite(path, volume, photometric=photometric)
    else:
        np.save(path, volume)
    assert volume.shape == (5, 3, 3)
    for image in (None, Raster.of(np.zeros((8, 9, 10)))):
        assert np.allclose(psf_loader.load_psf(path, image=image).values, volume / volume.sum())


def test_color_kernel_is_averaged_with_a_warning(tmp_path):
    channels = np.dstack([np.outer(BINOMIAL, BINOMIAL) ** power for power in (1, 1.1, 1.2)])
    np.save(path := tmp_path / "psf.npy", channels)
    image = Raster.of(np.zeros((20, 20, 3)))
    kernel = psf_loader.load_psf(psf_loader.preload_psf(path, None), image=image)
    assert np.allclose(kernel.values, channels.sum(2) / channels.sum())
    assert kernel.warnings == ("the PSF's 3 channels differ, and were averaged",)


def test_reader_warning_reaches_the_kernel(tmp_path):
    values = np.outer(BINOMIAL, BINOMIAL)
    hdus = [fits.PrimaryHDU(values), fits.ImageHDU(values, name="DET_SAMP")]
    fits.HDUList(hdus).writeto(path := tmp_path / "psf.fits")
    [warning] = psf_loader.load_psf(path).warnings
    assert warning.startswith(str(path))
    assert "1 (DET_SAMP)" in warning


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_missing_file_of_any_format_is_reported_as_a_file(tmp_path, suffix):
    with pytest.raises(RestoreError, match="no such file"):
        psf_loader.load_psf(tmp_path / f"absent{suffix}")
