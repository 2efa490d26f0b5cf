"""Probes that measure an encoder beside its untouched backbone, and system identification."""
