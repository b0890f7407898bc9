"""Cross-validation of any model, beside a baseline that learns no metric."""
