"""Estimators that learn a metric, several metrics or a similarity on the columns of a table."""
