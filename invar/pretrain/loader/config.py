"""Which pairs a run trains on, and the real frames among them."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from invar.config import DirName, Names, Positive, Share, comma_separated, settings


@settings
class DataConfig:
    """How the corpora are mixed, and the subset of their pairs to train on."""

    weights: Annotated[tuple[Positive, ...], BeforeValidator(comma_separated)] = ()
    """One weight for each corpus, which gives pairs in that proportion. By default, their sizes."""
    share: Annotated[Positive, Field(le=1)] = 1.0
    """The share of the training episodes to keep. A smaller share is a subset of a larger one."""
    robots: Names = ()
    """Keep only the pairs that show one of these robots. By default, all."""
    tasks: Names = ()
    """Keep only the pairs from one of these tasks. By default, all."""
    objects: Names = ()
    """Keep only the pairs that show no other kinds of object than these. By default, all."""
    train: Names = ()
    """Patterns of the tars without a manifest to train on, whatever their names suggest."""
    val: Names = ()
    """Patterns of the tars without a manifest to validate on, such as 'dev-*' or 'kitchen/'."""
    test: Names = ()
    """Patterns of the tars without a manifest to hold out altogether."""

    @property
    def split_patterns(self) -> dict[str, tuple[str, ...]]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def filters(self) -> dict[str, tuple[str, ...]]:
        """The allowed values of each label. An empty tuple allows any."""
        return {"robots": self.robots, "tasks": self.tasks, "objects": self.objects}

    @property
    def is_subset(self) -> bool:
        return self.share < 1 or any(self.filters.values())

    def keeps(self, labels: Mapping[str, Any]) -> bool:
        """Whether a pair with these labels from a shard's index is in the subset."""
        for label, allowed in self.filters.items():
            if allowed and (labels[label] is None or not set(labels[label]) <= set(allowed)):
                return False
        episode_hash = hashlib.sha256(labels["episode"].encode(errors="replace")).digest()[:6]
        return int.from_bytes(episode_hash) < self.share * 2**48


@settings
class AnchorConfig:
    """Unlabeled real frames, on which the student stays near the teacher."""

    frames: DirName
    """A folder of unlabeled real pictures. Both networks get the same one, although
    `views.compositing` still recolors and occludes the student's crops."""
    share: Annotated[Positive, Field(lt=1)] = 0.1875
    """The share of each batch that the real frames take."""
    jitter: Share = 0.0
    """The share of the real frames that the student sees with color jitter and noise."""
