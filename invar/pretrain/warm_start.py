"""Starting a run's LoRA adapters from those of an earlier run, or of a bundled encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from invar.encoder import bundled
from invar.encoder.lora import lora_factors
from invar.encoder.saving import CONFIG
from invar.encoder.vit import Backbone, TrainingRecord, tensors_hash, weights_hash
from invar.errors import InvarError
from invar.pretrain.config import LoraConfig
from invar.pretrain.export import choose_step, training_record
from invar.pretrain.run import RUN, Run, WarmStartRecord


@dataclass(frozen=True)
class WarmStart:
    """Trained LoRA factors, by their names in the ViT, and how they were trained."""

    factors: Mapping[str, Tensor]
    training: TrainingRecord

    @classmethod
    def open(cls, config: LoraConfig | None, backbone: Backbone) -> "WarmStart | None":
        """Read what `config.init` names, and check that it fits the backbone and the adapters."""
        if not (config and config.init):
            return None
        name = config.init
        read = _read_bundled if name in bundled.names() else _read_run
        start, base_name, base_weights = read(name)
        if base_weights != weights_hash(backbone.vit):
            raise InvarError(
                f"The adapters of {name} were trained on {base_name}, whose weights are not those "
                f"of {backbone.name}. Give that as --backbone."
            )
        downs = {key: factor for key, factor in start.factors.items() if key.endswith(".down")}
        rank = max(map(len, downs.values()))
        blocks = len({key.split(".")[1] for key in downs})
        if rank > config.rank or blocks > (config.blocks or blocks):
            raise InvarError(
                f"The adapters of {name} have rank {rank} in {blocks} blocks. Set --adapters.rank "
                "and --adapters.blocks at least that high."
            )
        return start

    @property
    def weights(self) -> str:
        return tensors_hash(self.factors)

    def describe(self) -> WarmStartRecord:
        return {"weights": self.weights, "training": self.training}

    @torch.no_grad()
    def copy_into(self, vit: nn.Module) -> None:
        """Any further ranks and blocks stay as they were made, and so change nothing at first."""
        for name, factor in self.factors.items():
            rows, columns = factor.shape
            vit.get_parameter(name)[:rows, :columns] = factor


def with_history(backbone: Backbone, start: WarmStart | None) -> Backbone:
    """The backbone, recorded as having seen all that the first adapters were trained on."""
    return replace(backbone, training=start.training) if start else backbone


def _read_bundled(name: str) -> tuple[WarmStart, str, str]:
    """The adapters, and the name and the hash of the weights that they add to."""
    bundled_config = bundled.FORMAT.read(bundled.FOLDER / name / CONFIG)
    training = bundled_config["training"]
    start = WarmStart(load_file(bundled.FOLDER / name / bundled.ADAPTERS), training)
    if parent := bundled_config.get("continues"):
        return start, parent, bundled.FORMAT.read(bundled.FOLDER / parent / CONFIG)["weights"]
    return start, training["backbone"], training["backbone_weights"]


def _read_run(name: str) -> tuple[WarmStart, str, str]:
    location, _, chosen = name.rpartition("@")
    if not (location and chosen.isdecimal()):
        location, chosen = name, ""
    folder = Path(location).expanduser()
    if not (folder / RUN).is_file():
        raise InvarError(
            f"'adapters.init' is {name}, which is neither a run nor a bundled encoder such as "
            f"{bundled.RECOMMENDED}. An exported encoder has no adapters, so give its run."
        )
    run = Run.read(folder)
    config = run.config
    if not config.adapters:
        raise InvarError(f"{folder} has no adapters. Export it, and give that as --backbone.")
    if not chosen and run.checkpoints.latest() < config.steps:
        raise InvarError(f"{folder} is unfinished. Finish it, or name a step as {folder}@STEP.")
    step = choose_step(run, chosen or "last")
    state = run.checkpoints.load(step, config.exported_network)[config.exported_network]
    start = WarmStart(lora_factors(state), training_record(run, step, 1))
    return start, run.backbone["name"], run.backbone["weights"]
