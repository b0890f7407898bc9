"""Solvers that use one model's structure. Each file registers its own."""
