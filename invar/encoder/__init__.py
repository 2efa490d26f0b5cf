"""The frozen encoder: loading, the input contract, LoRA, export, ONNX and the Hub."""

from invar.encoder.encoder import Encoder, Features
from invar.encoder.loading import load

__all__ = ["Encoder", "Features", "load"]
