"""For maintainers: put a finished run's LoRA adapters into the package, under a new name.

python benchmarks/bundle.py RUN NAME --card CARD.md --revision COMMIT_OF_THE_BACKBONE
"""

import argparse
import shutil
import sys
from pathlib import Path

from safetensors.torch import save

from invar import InvarError
from invar._utils.files import atomic, write_json
from invar.encoder import bundled
from invar.encoder.lora import lora_factors
from invar.encoder.provenance import WITHHELD, public_name, public_record
from invar.encoder.saving import CARD, CONFIG
from invar.encoder.vit import weights_hash
from invar.pretrain.export import check_sound, load_initial_vit, training_record
from invar.pretrain.run import Run

MAX_BYTES = 8_000_000


def bundle(folder: Path, name: str, card: Path, revision: str, strength: float = 1) -> None:
    """Store a finished run's last adapters in the package, where `invar.load(name)` finds them."""
    run = Run.read(folder)
    config = run.config
    out = bundled.FOLDER / name
    if out.exists():
        raise InvarError(f"The weights behind {name} must never change. Choose a new name.")
    if not 0 < strength <= 1:
        raise InvarError(f"The strength is {strength}. Give one above 0, and at most 1.")
    if not config.adapters or run.checkpoints.latest() < config.steps:
        raise InvarError(f"{folder} is not a finished run with adapters. Give one that is.")
    if public_name(run.backbone["name"]) == WITHHELD:
        raise InvarError(f"The backbone of {folder} is a local folder, which users cannot load.")
    training = public_record(training_record(run, config.steps, strength))
    check_sound(run, training, is_chosen_for_user=False)
    state = run.checkpoints.load(config.steps, config.exported_network)[config.exported_network]
    adapters = {
        key: (factor * (strength if key.endswith(".up") else 1)).half()
        for key, factor in lora_factors(state).items()
    }
    content = save(adapters)
    if len(content) > MAX_BYTES:
        raise InvarError(f"The adapters take {len(content) / 1e6:.1f} MB. Train a lower rank.")
    vit = load_initial_vit(run)
    bundled.merge_lora(vit, adapters)
    record: bundled.BundledConfig = {
        "weights": weights_hash(vit),
        "revision": revision,
        "training": training,
    }
    parent = run.backbone["name"]
    if parent in bundled.names():
        # Probes compare an encoder with its backbone, which should be the untrained one.
        inherited = bundled.FORMAT.read(bundled.FOLDER / parent / CONFIG)["training"]
        training["backbone"] = inherited["backbone"]
        training["backbone_weights"] = inherited["backbone_weights"]
        record["continues"] = parent
    with atomic(out) as partial:
        partial.mkdir()
        (partial / bundled.ADAPTERS).write_bytes(content)
        shutil.copyfile(card, partial / CARD)
        write_json(partial / CONFIG, bundled.FORMAT.stamp(record))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("name")
    parser.add_argument("--card", type=Path, required=True)
    parser.add_argument("--revision", required=True)
    parser.add_argument("--strength", type=float, default=1)
    args = parser.parse_args()
    try:
        bundle(args.run, args.name, args.card, args.revision, args.strength)
    except InvarError as error:
        sys.exit(str(error))
