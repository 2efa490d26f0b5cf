"""`invar policy export`: a policy's resize, encoder and head as one ONNX graph."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from invar._utils.files import Format
from invar.encoder.onnx.agreement import Agreement
from invar.encoder.onnx.builder import GraphBuilder, Value
from invar.encoder.onnx.encoding import EncoderGraph
from invar.encoder.onnx.reference import check_agrees, reference_frames, run_graph, write_graph
from invar.encoder.onnx.stem import Resize
from invar.encoder.onnx.tracing import trace
from invar.errors import InvarError, suggest
from invar.policy.feature_extractor import stack_cameras
from invar.policy.head import PolicyHead
from invar.policy.policy import Policy
from invar.policy.records import FrameSize

PROPRIOCEPTION = "proprioception"
ACTIONS = "actions"

# Frames of this size to calibrate on, and held-out ones: each (N, H, W, 3) uint8.
SampleFrames = Callable[[FrameSize], tuple[np.ndarray, np.ndarray]]


class PolicyGraphMetadata(TypedDict):
    """The properties of a policy's ONNX graph. ONNX stores each as text."""

    cameras: str
    """The cameras' names, as a JSON list."""
    hz: float
    """The rate at which the actions are to be executed."""


FORMAT = Format[PolicyGraphMetadata]("policy-onnx", 1)


class _ExecutedActions(nn.Module):
    """The head as `Policy` calls it, with an input for each camera's patches."""

    def __init__(self, head: PolicyHead, steps: int) -> None:
        super().__init__()
        self.head = head
        self.steps = steps
        self.eval()

    def forward(self, proprioception: Tensor, *cameras: Tensor) -> Tensor:
        patches = stack_cameras(cameras) if cameras else None
        return self.head(patches, proprioception)[:, : self.steps]


def export_policy(
    policy: Policy,
    path: Path,
    sizes: Mapping[str, FrameSize],
    gpu: bool = False,
    int8: SampleFrames | None = None,
) -> Agreement | None:
    """Write the graph, and its reference input and output beside it.

    Args:
        policy: A policy on the CPU.
        path: The .onnx file to write.
        sizes: The size of the frames that the graph takes, by camera, with "" for any other
            camera. By default, the sizes that the policy resizes to.
        gpu: Whether to keep each attention whole, for a GPU's inference engine.
        int8: The source of calibration frames, if the encoder is to be in int8.

    Returns:
        How closely the int8 encoder follows the fp32 one, if there is one.
    """
    resizes = _resizes(policy, sizes)
    inputs = {
        f"frames.{camera}": reference_frames(resize.old, seed)
        for seed, (camera, resize) in enumerate(resizes.items())
    }
    frames = dict(zip(resizes, inputs.values(), strict=True))
    noise = torch.randn(2, len(policy.head.pose_mean), generator=torch.Generator().manual_seed(0))
    inputs[PROPRIOCEPTION] = (policy.head.pose_mean + policy.head.pose_spread * noise).numpy()
    actions = policy(frames, inputs[PROPRIOCEPTION])
    encoder = None
    examples = [torch.from_numpy(inputs[PROPRIOCEPTION])]
    if extractor := policy.extractor:
        encoder = EncoderGraph(extractor.backbone, tiled=not gpu)
        grids = extractor.grids(policy.frame_sizes)
        examples += [torch.zeros(2, *grid, extractor.encoder.dim) for grid in grids]
    head = trace(_ExecutedActions(policy.head, actions.shape[1]), examples, "This policy's head")

    def serialize(encoder: EncoderGraph | None) -> bytes:
        graph = GraphBuilder()
        patches: list[Value] = []
        for name, resize in zip(inputs, resizes.values(), strict=False):
            assert encoder
            pixels = graph.input(name, TensorProto.UINT8, [*resize.old, 3])
            patches.append(encoder.emit(graph, pixels, resize)[1])
        state = graph.input(PROPRIOCEPTION, TensorProto.FLOAT, noise.shape[1:])
        graph.output(ACTIONS, graph.inline(head, [state, *patches])[0], actions.shape[1:])
        metadata = PolicyGraphMetadata(cameras=json.dumps(policy.cameras), hz=policy.hz)
        return graph.serialize(FORMAT.stamp(metadata))

    graph = serialize(encoder)
    check_agrees(graph, inputs | {ACTIONS: actions}, "This policy")
    agreement = None
    if int8:
        if not encoder:
            raise InvarError("This policy is blind, so it has no encoder to quantize. Omit --int8.")
        quantized, agreement = _quantize(encoder, resizes, int8)
        graph = serialize(quantized)
        actions = run_graph(graph, inputs)[ACTIONS]
    write_graph(path, graph, inputs | {ACTIONS: actions})
    return agreement


def _resizes(policy: Policy, sizes: Mapping[str, FrameSize]) -> dict[str, Resize]:
    for camera in sizes:
        if camera and camera not in policy.cameras:
            hint = suggest(camera, policy.cameras)
            raise InvarError(
                f"--size names '{camera}', which is not a camera of the policy. {hint}"
            )
    resizes = {}
    for camera, trained in zip(policy.cameras, policy.frame_sizes, strict=True):
        given = sizes.get(camera) or sizes.get("") or trained
        resizes[camera] = Resize.between(given, trained, policy.crop_margins(camera, given))
    return resizes


def _quantize(
    encoder: EncoderGraph, resizes: Mapping[str, Resize], sample: SampleFrames
) -> tuple[EncoderGraph, Agreement]:
    distinct = {(resize.old, resize.new): resize for resize in resizes.values()}
    samples = [(resize, *sample(resize.old)) for resize in distinct.values()]
    quantized = EncoderGraph.in_int8(encoder.backbone, [(r, frames) for r, frames, _ in samples])
    patches, expected = (
        [version.run(resize, held_out) for resize, _, held_out in samples]
        for version in (quantized, encoder)
    )
    return quantized, Agreement.measure(patches, expected)
