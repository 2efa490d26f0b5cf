"""The model card and the licence that travel with an encoder."""

import json
from pathlib import Path

from invar.encoder.vit import Backbone, patch_size

DINOV3_LICENCE = "https://ai.meta.com/resources/models-and-libraries/dinov3-license"
NO_LICENCE_TEXT = "Its text did not come with the backbone."
PLACE = "FOLDER"  # which publishing replaces
_TRAINING = """
## Training

{steps} steps on {pairs} {kind} and {real} real frames.
`config.json` holds the whole recipe. The backbone's own card credits the data that it saw.

## Limits

It was trained to ignore colour and texture, so it may not tell apart objects that differ only in
those. It may do worse on real images than its backbone.
"""
_ERASES = """It was also trained to give all scenery one feature. It may erase any object that its
corpus did not show, so do not expect it to serve in other scenes.
"""


def licence_text(backbone: Backbone) -> str:
    if backbone.licence_text:
        return backbone.licence_text
    if backbone.licence == "apache-2.0":
        return Path(__file__).with_name("apache-2.0.txt").read_text(encoding="utf-8")
    where = DINOV3_LICENCE if "dinov3" in backbone.architecture else "the backbone's own page"
    return (
        f"These weights derive from {backbone.name}, and its licence ({backbone.licence}) covers "
        f"them.\n{NO_LICENCE_TEXT} Before you share this folder, replace "
        f"this file with the text from {where}.\n"
    )


def model_card(backbone: Backbone) -> str:
    if backbone.card:
        return backbone.card
    training = backbone.training
    origin = training["backbone"] if training else backbone.name
    credit = "\nBuilt with DINOv3.\n" if "dinov3" in backbone.architecture else ""
    if training:
        summary = "fine-tuned by invar so that clean and randomized renders of one state look alike"
        corpus = training["corpus"]
        real = (corpus.get("real_frames") or {}).get("pairs", "no")
        kind = "simulated pairs"
        if corpus.get("real_episodes"):
            kind = "pairs, some of which hold a real frame of a twin,"
            real = f"{real} other"
        details = _TRAINING.format(
            steps=training["steps"], pairs=corpus["pairs"], kind=kind, real=real
        )
        if training.get("config", {}).get("loss", {}).get("foreground"):
            details += _ERASES
    else:
        summary, details = "unchanged", ""
    licence = json.dumps("other" if "dinov3" in backbone.licence else backbone.licence)
    return f"""---
library_name: timm
pipeline_tag: image-feature-extraction
license: {licence}
tags: [robotics, sim-to-real, invar]
---

# invar encoder

`{origin}` ({backbone.architecture}), {summary}.
{credit}
## Use

```python
import invar

encoder = invar.load("{PLACE}")
features = encoder(frames)  # uint8 RGB of any size; features.cls, features.patches
```

Without invar, `timm.create_model("local-dir:{PLACE}", pretrained=True)` opens it, and so does
`AutoModel.from_pretrained("{PLACE}")` in transformers 4.53 or later. Give those models
ImageNet-normalised frames whose sides are multiples of {patch_size(backbone.vit)}.
{details}
## Licence

The backbone's ({backbone.licence}). See `LICENSE`.
"""
