"""TIFF, with its OME, ImageJ and GeoTIFF variants."""

from restore_cli.io.drivers.tiff.reader import list_subdatasets, read_header
from restore_cli.io.drivers.tiff.writer import write

__all__ = ["list_subdatasets", "read_header", "write"]
