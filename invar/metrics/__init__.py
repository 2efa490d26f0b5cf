"""Pure functions from features to figures, with intervals."""
