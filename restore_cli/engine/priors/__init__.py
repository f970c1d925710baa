"""Explicit priors on the latent image."""
