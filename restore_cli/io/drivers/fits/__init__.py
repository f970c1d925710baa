"""FITS. Values are read as physical values, and written as floats."""

from restore_cli.io.drivers.fits.reader import list_subdatasets, read_header
from restore_cli.io.drivers.fits.writer import write

__all__ = ["list_subdatasets", "read_header", "write"]
