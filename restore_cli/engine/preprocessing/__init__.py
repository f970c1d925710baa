"""From file pixels to an `InverseProblem`."""
