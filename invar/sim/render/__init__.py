"""Rendering a state: OpenGL, cameras, lenses and masks."""
