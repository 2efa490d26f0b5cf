"""ONNX export: the graph of an encoder in fp32 or int8, and the files that go with it."""

from invar.encoder.onnx.export import export_int8, export_onnx

__all__ = ["export_int8", "export_onnx"]
