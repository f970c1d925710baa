"""Estimation of the PSF from the image itself."""
