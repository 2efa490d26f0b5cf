"""The frozen encoder: loading it, what it takes and gives, and how it is stored."""

from invar.encoder.encoder import Encoder, Features
from invar.encoder.loading import load

__all__ = ["Encoder", "Features", "load"]
