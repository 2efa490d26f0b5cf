"""What the tests of ONNX graphs share."""

import numpy as np
import onnx
from PIL import Image

from tests.helpers import ROOT


def assert_portable(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert not {node.op_type for node in model.graph.node} & {"Resize", "Sin", "Cos", "If"}
    assert str(ROOT).encode() not in path.read_bytes()


def write_photographs(folder, count=12, top=0):
    """Crops of the photographs of rooms that invar ships, as one clip."""
    folder.mkdir()
    rooms = Image.open(next((ROOT / "invar").rglob("rooms.jpg")))
    for index, left in enumerate(np.linspace(0, rooms.width - 160, count).astype(int)):
        rooms.crop((left, top, left + 160, top + 120)).save(folder / f"{index:02}.png")
    return folder


def noise_frames(count, height, width):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)
