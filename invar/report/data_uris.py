"""Pictures and charts as data URIs, so that a page is a single file."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from invar.report.charts import ACCENT, styled


def photo(pixels: Image.Image | np.ndarray) -> str:
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=88)
    return _uri("jpeg", buffer)


def patch_map(colors: np.ndarray) -> str:
    """Encode (h, w, 3) colors in [0, 1] at a pixel a patch. The page enlarges it unsmoothed."""
    buffer = io.BytesIO()
    Image.fromarray((255 * colors).astype(np.uint8)).save(buffer, "PNG")
    return _uri("png", buffer)


def loss_curves(rows: list[dict[str, float]]) -> dict[str, str]:
    """A small chart of the total loss and one of each term, by title."""
    names = [name for name in rows[0] if name.startswith("loss")] if rows else []
    return {
        "Total loss" if name == "loss" else name.replace("loss/", "Term: "): _curve(rows, name)
        for name in names
    }


def _curve(rows: list[dict[str, float]], name: str) -> str:
    with styled():
        figure = Figure(figsize=(2.7, 2), layout="constrained")
        axes = figure.subplots()
        steps = [row["step"] for row in rows]
        values = [row[name] for row in rows]
        axes.plot(steps, values, color=ACCENT, linewidth=1.5, marker="." if len(rows) < 10 else "")
        axes.set_xlabel("step")
        axes.locator_params(nbins=4)
        axes.grid(axis="y", color="#eceef1")
        return chart(figure)


def chart(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return _uri("svg+xml", buffer)


def _uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
