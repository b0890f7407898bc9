"""Triplets from labels or links."""
