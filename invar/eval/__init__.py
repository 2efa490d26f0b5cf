"""Measurements of an encoder, each beside its untouched backbone."""
