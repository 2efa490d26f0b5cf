"""The `ablate:` section of a recipe, and the runs that it asks for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from invar import config
from invar._utils.options import Arg
from invar.config import Count, DirName, Names, Positive, Text, settings
from invar.errors import InvarError, suggest
from invar.workflows.benchmark.config import Seeds

if TYPE_CHECKING:
    from invar.pretrain.config import PretrainConfig

BACKBONE = "backbone"
MAX_VARIANTS = 200
OPTIONS = ("base", "seeds")  # the fields of VariantOptions


@settings
class AblateConfig:
    """The settings of `invar ablate`, which compares variants of a recipe at equal compute."""

    variants: Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=MAX_VARIANTS)]
    """Up to 200 variants on one backbone. Each is a name and its changes to `pretrain:`, and may
    have a `base` variant and `seeds`."""
    teraflops: Annotated[Positive, Field(le=1e9)]
    """The compute budget of each run, which determines its number of steps."""
    only: Names = ()
    """Train just these variants, in this order. The table holds whatever has been scored."""

    unseen: Annotated[Text, Arg("CORPUS")]
    """A corpus to score on, of a robot that is not in the training data."""
    pairs: Annotated[Count, Field(ge=4, le=2000)] = 400
    """The number of pairs to score from the val split of the `unseen` corpus."""

    twins: Names = ()
    """Folders of twins to measure sim-to-real transfer on, as `invar eval transfer` does."""

    real: Text | None = None
    """A real recording for the gripper and correspondence probes of `invar eval retention`."""
    camera: Text | None = None
    """The camera to use from the `real` recording, if it has several."""
    positions: Text | None = None
    """The field of the `real` recording that holds the gripper's x, y and z."""
    classes: DirName | None = None
    """A folder for the classification probe, with train/CLASS/ and val/CLASS/ as in ImageNet."""
    depth: DirName | None = None
    """A folder for the depth probe, with train and test lists of `rgb depth` as in NYU Depth."""
    depth_unit: Positive = 0.001
    """The meters that a value of 1 stands for in a depth image."""
    davis: Names = ()
    """Folders for mask propagation, each with JPEGImages/ and Annotations/ as in DAVIS."""
    color: bool = False
    """Whether to run the color probes, on drawn frames and on the `real` recording."""
    limit: Count = 10_000
    """The most images that a retention probe uses from one dataset."""


@settings
class VariantOptions:
    """The fields of a variant that are not changes to `pretrain:`."""

    base: Text | None = None
    """An earlier variant that this one starts from, and is compared with."""
    seeds: Seeds = (0,)
    """The training seeds. The variant is run once with each."""


@dataclass(frozen=True)
class AblationTrial:
    """One variant with one seed. `Study` fits its config's `steps` to the compute budget."""

    variant: str
    base: str | None
    config: "PretrainConfig"

    @property
    def title(self) -> str:
        return f"{self.variant}, seed {self.config.seed}" if self.config.seed else self.variant


def read_study(
    recipe: str, overrides: Mapping[str, Any]
) -> tuple[AblateConfig, list[AblationTrial]]:
    """Read a study and list its trials. Overrides that begin with "pretrain." apply to them all."""
    # This may load torch, which `invar --help` should not wait for.
    from invar.pretrain.config import PretrainConfig

    prefix = "pretrain."
    shared = {k.removeprefix(prefix): v for k, v in overrides.items() if k.startswith(prefix)}
    own = {name: value for name, value in overrides.items() if not name.startswith(prefix)}
    values = config.read("ablate", recipe)
    study = config.parse(AblateConfig, config.override(values, _with_hyphens(own, values)))
    defaults = config.override(config.read("pretrain", recipe), shared)
    _check_not_reserved(shared)
    if defaults.get("seed"):
        raise InvarError("Leave 'seed' out of 'pretrain:', and give the variants 'seeds'.")
    resolved: dict[str, dict[str, Any]] = {}
    trials = []
    for name, entry in study.variants.items():
        changes = {key: value for key, value in entry.items() if key not in OPTIONS}
        with errors_naming(name):
            _check_name(name, resolved)
            options = config.parse(VariantOptions, {k: v for k, v in entry.items() if k in OPTIONS})
            if options.base and options.base not in resolved:
                raise InvarError(
                    f"Its base, '{options.base}', is not a variant above it. Correct or move it."
                )
            _check_not_reserved(changes)
            inherited = resolved[options.base] if options.base else defaults
            resolved[name] = config.override(inherited, changes)
            for seed in dict.fromkeys(options.seeds):
                run = config.parse(PretrainConfig, resolved[name] | {"steps": 1, "seed": seed})
                trials.append(AblationTrial(name, options.base, run))
    for name in study.only:
        if name not in resolved:
            raise InvarError(f"'{name}' in --only is not a variant. {suggest(name, resolved)}")
    if len({trial.config.backbone for trial in trials}) > 1:
        raise InvarError("The variants have several backbones. Give each a study of its own.")
    return study, trials


@contextmanager
def errors_naming(variant: str) -> Iterator[None]:
    """Add the variant's name to any `InvarError` that the block raises."""
    try:
        yield
    except InvarError as error:
        raise InvarError(f"In the variant '{variant}': {error}") from None


def _with_hyphens(overrides: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Restore the hyphens in variants' names, which parsing the flags turned into underscores."""
    variants = values.get("variants")
    for name in map(str, variants if isinstance(variants, dict) else ()):
        flag = f"variants.{name.replace('-', '_')}."
        overrides = {k.replace(flag, f"variants.{name}."): v for k, v in overrides.items()}
    return overrides


def _check_not_reserved(changes: Mapping[str, Any]) -> None:
    if reserved := {"steps", "seed"} & set(changes):
        raise InvarError(f"Leave '{min(reserved)}' out: 'teraflops' and 'seeds' decide that.")


def _check_name(name: str, earlier: Mapping[str, Any]) -> None:
    taken = {other.casefold() for other in (*earlier, BACKBONE)}  # Some disks ignore case.
    if not re.fullmatch(r"\w[\w+. -]{0,60}", name) or name.casefold() in taken:
        raise InvarError(
            "Its name is also its folder's. Choose one of letters, digits, spaces and '+-._', that "
            f"is not '{BACKBONE}' or another variant's."
        )
