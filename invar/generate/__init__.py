"""From states to pairs. Only the workers import MuJoCo, so the caller is free to use torch."""

from invar.generate.config import RenderConfig
from invar.generate.render import render_corpus

__all__ = ["RenderConfig", "render_corpus"]
