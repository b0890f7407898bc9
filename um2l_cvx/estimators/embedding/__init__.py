"""Estimators that give coordinates to objects known only through comparisons."""
