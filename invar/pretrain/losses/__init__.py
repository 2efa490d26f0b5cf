"""The loss terms, one in each file. docs/contributing.md says how to add one."""

from invar.config import settings
from invar.pretrain.losses.agreement import AgreementLossConfig
from invar.pretrain.losses.base import LossTermConfig
from invar.pretrain.losses.cls_cosine import ClsDistillationLossConfig
from invar.pretrain.losses.dino import DinoLossConfig
from invar.pretrain.losses.foreground import ForegroundLossConfig
from invar.pretrain.losses.infonce import InfoNCELossConfig
from invar.pretrain.losses.patch_cosine import PatchDistillationLossConfig
from invar.pretrain.losses.relational import RelationalLossConfig
from invar.pretrain.losses.semantic import SemanticLossConfig


@settings
class LossConfig:
    """The loss, which is the weighted sum of the terms that are set."""

    foreground: ForegroundLossConfig | None = None
    """Masked feature distillation: robots and objects keep the teacher's patch features, and all
    scenery gets one fixed vector. It needs aligned student crops."""
    semantic: SemanticLossConfig | None = None
    """Semantic distillation: robots and objects get codes that all scenes share beside the
    teacher's features, and scenery fades. It needs aligned student crops."""
    prototype: DinoLossConfig | None = None
    """DINO's loss, as the INVAR paper uses it: cross-entropy between the teacher's and the
    student's distributions over prototypes."""
    patch: PatchDistillationLossConfig | None = None
    """Feature distillation: 1 - cosine between a student patch and the teacher's patch for the
    same position. It needs aligned student crops."""
    cls: ClsDistillationLossConfig | None = None
    """Feature distillation: 1 - cosine between the student's and the teacher's CLS tokens."""
    relation: RelationalLossConfig | None = None
    """Relational distillation: a student patch's softmax over the teacher's patches matches that
    of the teacher's own patch there. It needs aligned student crops."""
    contrast: InfoNCELossConfig | None = None
    """InfoNCE: a patch of one aligned student crop picks out its own position in the next crop. It
    needs two groups of aligned student crops."""
    agreement: AgreementLossConfig | None = None
    """Consistency: 1 - cosine between two aligned student crops' centered patches for the same
    position. It needs two groups of aligned student crops."""

    def __post_init__(self) -> None:
        if not self.active():
            raise ValueError("set at least one term with a weight above 0")

    @property
    def reads_patches(self) -> bool:
        return any(term.NEEDS_ALIGNED for term in self.active().values())

    def active(self) -> dict[str, LossTermConfig]:
        """The terms that are set and have a weight above 0, by name."""
        terms = vars(self).items()
        return {name: t for name, t in terms if isinstance(t, LossTermConfig) and t.weight > 0}
