"""The forward model g = Hf + n."""
