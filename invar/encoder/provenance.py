"""What an encoder's folder may say about where it came from. It never names a local path."""

import re
from typing import Any

from invar._utils.cache import Cache
from invar.encoder.vit import TrainingRecord, stages

WITHHELD = "(local)"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# `Backbone.name` is absolute if it is a folder's, so no folder matches this.
_PUBLIC_NAME = re.compile(rf"(random:)?\w[\w.-]*|{HUB_ID.pattern}(@[\w./-]+)?", re.ASCII)
_HASHES = re.compile(r"[0-9a-f]{16}( [0-9a-f]{16})*|")
# Only these fields keep their text. A new field is withheld until it is listed here.
_WORD_FIELDS = frozenset(
    {
        "bundled_ancestor",
        "network",
        "metric",
        "precision",
        "sees",
        "select_by",
        "trackers",
        "robots",
        "tasks",
        "objects",
    }
)


def public_name(name: str) -> str:
    """The name of a `Backbone` if others could load it by that name, or else a placeholder."""
    return name if _PUBLIC_NAME.fullmatch(name) else WITHHELD


def hub_id(name: str) -> str | None:
    """The repository of a `Backbone` that came from the Hub."""
    repo = name.partition("@")[0]
    return repo if HUB_ID.fullmatch(repo) else None


def public_record(training: TrainingRecord) -> TrainingRecord:
    """The record with its numbers, hashes and known words, and with any other text withheld."""
    record = _withhold_text(training, "")
    record["backbone"] = public_name(training["backbone"])
    if base_model := hub_id(training.get("base_model", "")):
        record["base_model"] = base_model
    for stage in stages(record):
        if "backbone" in stage["config"]:
            stage["config"]["backbone"] = record["backbone"]
    return record


def _withhold_text(value: Any, field: str) -> Any:
    if isinstance(value, dict):
        return {key: _withhold_text(inner, key) for key, inner in value.items() if key != "path"}
    if isinstance(value, list):
        return [_withhold_text(inner, field) for inner in value]
    if not isinstance(value, str) or _HASHES.fullmatch(value):
        return value
    return value if field in _WORD_FIELDS and re.fullmatch(r"[\w-]+", value) else WITHHELD


def remember_backbone(training: TrainingRecord) -> None:
    """Note a local backbone's folder in this machine's cache, since the encoder will not."""
    name = training["backbone"]
    if public_name(name) != name:
        _folders().write(training["backbone_weights"], name.encode(errors="surrogateescape"))


def find_backbone(training: TrainingRecord) -> str | None:
    """The name by which this machine can load the backbone of a trained encoder."""
    if training["backbone"] != WITHHELD:
        return training["backbone"]
    folder = _folders().read(training["backbone_weights"])
    return folder.decode(errors="surrogateescape") if folder else None


def _folders() -> Cache:
    return Cache("backbones", evict=False)
