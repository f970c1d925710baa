"""Solvers. Each has a small configuration that creates it for an `InverseProblem`."""
