"""The model card and the license that are saved with an encoder."""

import re
from pathlib import Path

from huggingface_hub import ModelCardData

from invar.encoder.provenance import WITHHELD, hub_id, public_name
from invar.encoder.vit import Backbone, TrainingRecord, patch_size, stages

DINOV3_LICENSE_URL = "https://ai.meta.com/resources/models-and-libraries/dinov3-license"
NO_LICENSE_TEXT = "Its text did not come with the backbone."
PLACEHOLDER = "FOLDER"  # `invar publish` replaces it with the Hub id.
# The Hub rejects an id that is not on its own list. Any license is valid as "other", with a name.
HUB_LICENSES = frozenset(
    {
        *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "cc0-1.0", "unknown"),
        *("cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0"),
        *("apple-amlr", "apple-ascl", "fair-noncommercial-research-license"),
    }
)
_TRAINING = """
## Training

{steps} on {pairs} {kind} and {real} real frames.
`config.json` holds the whole recipe. The backbone's own card credits the data that it saw.
{ancestor}{validation}
## Limits

It was trained to ignore whatever its corpus randomized. If that repainted the objects, it may not
tell them apart by color or texture. It may do worse on real images than its backbone.
"""
_ANCESTOR = """
It descends from `{name}`, which comes with the invar package and has training data of its own.
`invar export {name} --out DIR` writes the card that credits that data's makers.
"""
_WARNING = """It was also trained to give all scenery one feature. It may erase any object that its
corpus did not show, so do not expect it to serve in other scenes.
"""


def license_text(backbone: Backbone) -> str:
    """The text of the backbone's license, or else a note that says where to find it."""
    if backbone.licence_text and NO_LICENSE_TEXT not in backbone.licence_text:
        return backbone.licence_text
    if backbone.licence == "apache-2.0":
        return Path(__file__).with_name("apache-2.0.txt").read_text(encoding="utf-8")
    source = DINOV3_LICENSE_URL if "dinov3" in backbone.licence else "the backbone's own page"
    return (
        f"The license of the backbone, {public_name(_origin(backbone))}, covers these weights: "
        f"{backbone.licence}.\n{NO_LICENSE_TEXT} Before you share this folder, replace "
        f"this file with the text from {source}.\n"
    )


def model_card(backbone: Backbone) -> str:
    """The encoder's README.md, with the header that the Hugging Face Hub reads."""
    if backbone.card:
        return without_origin(backbone.card, _origin(backbone))
    training = backbone.training
    origin = public_name(_origin(backbone))
    subject = "A local model" if origin == WITHHELD else f"`{origin}`"
    credit = "\nBuilt with DINOv3.\n" if _is_dinov3(backbone) else ""
    summary = "fine-tuned by invar so that clean and randomized renders of one state look alike"
    return f"""---
{_header(backbone)}
---

# invar encoder

{subject} ({backbone.architecture}), {summary if training else "unchanged"}.
{credit}
## Use

```python
import invar

encoder = invar.load("{PLACEHOLDER}")
features = encoder(frames)  # uint8 RGB of any size; features.cls, features.patches
```

Without invar, `timm.create_model("local-dir:{PLACEHOLDER}", pretrained=True)` opens it, and so does
`AutoModel.from_pretrained("{PLACEHOLDER}")` in transformers 4.53 or later. Give those models
ImageNet-normalized frames whose sides are multiples of {patch_size(backbone.vit)}.
{_training_section(training) if training else ""}
## License

The backbone's ({backbone.licence}). See `LICENSE`.
"""


def without_origin(card: str, origin: str) -> str:
    """A stored card, less the name of its backbone if that is a local folder."""
    return card if public_name(origin) == origin else card.replace(f"`{origin}`", "A local model")


def _origin(backbone: Backbone) -> str:
    return backbone.training["backbone"] if backbone.training else backbone.name


def _is_dinov3(backbone: Backbone) -> bool:
    """Other models share DINOv3's architecture, so the license decides wherever there is one."""
    is_unlicensed = backbone.licence == "unknown" or _origin(backbone).startswith("random:")
    return "dinov3" in (backbone.architecture if is_unlicensed else backbone.licence.lower())


def _header(backbone: Backbone) -> str:
    name = re.sub(r"[^a-z0-9.]+", "-", backbone.licence.lower()).strip("-") or "unknown"
    is_listed = name in HUB_LICENSES
    base_model = backbone.training.get("base_model") if backbone.training else None
    return ModelCardData(
        library_name="timm",
        pipeline_tag="image-feature-extraction",
        license=name if is_listed else "other",
        license_name=None if is_listed else name,
        license_link=None if is_listed else "LICENSE",
        base_model=base_model or hub_id(_origin(backbone)),
        tags=["robotics", "sim-to-real", "invar"],
    ).to_yaml(line_break="\n")


def _training_section(training: TrainingRecord) -> str:
    corpus = training["corpus"]
    real = (corpus.get("real_frames") or {}).get("pairs", "no")
    kind = "simulated pairs"
    if corpus.get("real_episodes"):
        kind = "pairs, some of which hold a real frame of a twin,"
        real = f"{real} other"
    validation = ""
    if scores := training.get("validation"):
        verdict = "**It scored worse than its backbone.** " if scores["is_worse"] else ""
        validation = (
            f"\n{verdict}In validation, its {scores['metric']} was {scores['score']:.3f}, against "
            f"the backbone's {scores['backbone_score']:.3f}.\n"
        )
    runs = stages(training)
    steps = f"{sum(run['steps'] for run in runs)} steps"
    if len(runs) > 1:
        steps += f" in {len(runs)} runs, the last of them"
    name = training.get("bundled_ancestor")
    text = _TRAINING.format(
        steps=steps,
        pairs=corpus["pairs"],
        kind=kind,
        real=real,
        ancestor=_ANCESTOR.format(name=name) if name else "",
        validation=validation,
    )
    erases_scenery = any(run["config"].get("loss", {}).get("foreground") for run in runs)
    return text + _WARNING if erases_scenery else text
