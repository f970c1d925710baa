"""Trains the networks behind `--prior learned`. Run `python -m training --help`."""
