"""The choice of the prior, the noise model and λ."""
