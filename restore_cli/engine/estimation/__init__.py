"""Measurements of the image. Choices based on them are made in `planning`."""
