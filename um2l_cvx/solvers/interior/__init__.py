"""The interior-point finish of a margin problem."""
