"""Cross-validation: the estimators that choose their options by it, and the parts that score."""
