"""Scenes, motion, appearance and rendering. Nothing here imports torch.

This file imports nothing: MuJoCo picks its OpenGL backend on import, so `gl` must run first.
"""
