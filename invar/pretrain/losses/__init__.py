"""Loss terms. Each is a file with a config and a module, and one field of `LossConfig`."""

from invar.config import settings
from invar.pretrain.losses import cls_cosine, dino, patch_cosine, relational
from invar.pretrain.losses.agreement import Config as AgreementConfig
from invar.pretrain.losses.base import Term, TermConfig
from invar.pretrain.losses.foreground import Config as ForegroundConfig
from invar.pretrain.losses.infonce import Config as ContrastConfig

__all__ = ["LossConfig", "Term"]


@settings
class LossConfig:
    """The loss is the weighted sum of the terms that are set."""

    foreground: ForegroundConfig | None = None
    prototype: dino.Config | None = None
    patch: patch_cosine.Config | None = None
    cls: cls_cosine.Config | None = None
    relation: relational.Config | None = None
    contrast: ContrastConfig | None = None
    agreement: AgreementConfig | None = None

    def __post_init__(self) -> None:
        if not self.active():
            raise ValueError("set at least one term with a weight above 0")

    @property
    def reads_patches(self) -> bool:
        return any(term.NEEDS_ALIGNED for term in self.active().values())

    def active(self) -> dict[str, TermConfig]:
        terms = {name: term for name, term in vars(self).items() if isinstance(term, TermConfig)}
        return {name: term for name, term in terms.items() if term.weight > 0}
