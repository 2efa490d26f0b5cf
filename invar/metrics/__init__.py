"""Metrics as pure functions of features and scores, and their confidence intervals."""
