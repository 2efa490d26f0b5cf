"""Markerless calibration of camera extrinsics, focal length and lag, which yields a twin."""
