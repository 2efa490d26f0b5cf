"""The model card and the licence that are saved with an encoder."""

import json
from pathlib import Path

from invar.encoder.vit import Backbone, TrainingRecord, patch_size

DINOV3_LICENSE_URL = "https://ai.meta.com/resources/models-and-libraries/dinov3-license"
NO_LICENSE_TEXT = "Its text did not come with the backbone."
PLACEHOLDER = "FOLDER"  # `invar publish` replaces it with the Hub id.
_TRAINING = """
## Training

{steps} steps on {pairs} {kind} and {real} real frames.
`config.json` holds the whole recipe. The backbone's own card credits the data that it saw.

## Limits

It was trained to ignore colour and texture, so it may not tell apart objects that differ only in
those. It may do worse on real images than its backbone.
"""
_WARNING = """It was also trained to give all scenery one feature. It may erase any object that its
corpus did not show, so do not expect it to serve in other scenes.
"""


def license_text(backbone: Backbone) -> str:
    """The text of the backbone's licence, or else a note that says where to find it."""
    if backbone.licence_text:
        return backbone.licence_text
    if backbone.licence == "apache-2.0":
        return Path(__file__).with_name("apache-2.0.txt").read_text(encoding="utf-8")
    source = DINOV3_LICENSE_URL if "dinov3" in backbone.architecture else "the backbone's own page"
    return (
        f"These weights derive from {backbone.name}, and its licence ({backbone.licence}) covers "
        f"them.\n{NO_LICENSE_TEXT} Before you share this folder, replace "
        f"this file with the text from {source}.\n"
    )


def _training_section(training: TrainingRecord) -> str:
    corpus = training["corpus"]
    real = (corpus.get("real_frames") or {}).get("pairs", "no")
    kind = "simulated pairs"
    if corpus.get("real_episodes"):
        kind = "pairs, some of which hold a real frame of a twin,"
        real = f"{real} other"
    text = _TRAINING.format(steps=training["steps"], pairs=corpus["pairs"], kind=kind, real=real)
    erases_scenery = training.get("config", {}).get("loss", {}).get("foreground")
    return text + _WARNING if erases_scenery else text


def model_card(backbone: Backbone) -> str:
    """The encoder's README.md, with the header that the Hugging Face Hub reads."""
    if backbone.card:
        return backbone.card
    training = backbone.training
    origin = training["backbone"] if training else backbone.name
    credit = "\nBuilt with DINOv3.\n" if "dinov3" in backbone.architecture else ""
    summary = "fine-tuned by invar so that clean and randomized renders of one state look alike"
    license_id = json.dumps("other" if "dinov3" in backbone.licence else backbone.licence)
    return f"""---
library_name: timm
pipeline_tag: image-feature-extraction
license: {license_id}
tags: [robotics, sim-to-real, invar]
---

# invar encoder

`{origin}` ({backbone.architecture}), {summary if training else "unchanged"}.
{credit}
## Use

```python
import invar

encoder = invar.load("{PLACEHOLDER}")
features = encoder(frames)  # uint8 RGB of any size; features.cls, features.patches
```

Without invar, `timm.create_model("local-dir:{PLACEHOLDER}", pretrained=True)` opens it, and so does
`AutoModel.from_pretrained("{PLACEHOLDER}")` in transformers 4.53 or later. Give those models
ImageNet-normalised frames whose sides are multiples of {patch_size(backbone.vit)}.
{_training_section(training) if training else ""}
## Licence

The backbone's ({backbone.licence}). See `LICENSE`.
"""
