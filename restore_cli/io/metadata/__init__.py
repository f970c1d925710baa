"""Metadata that several formats embed, and its transfer from an input to an output."""
