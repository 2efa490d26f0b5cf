"""Which pairs a run trains on, and the real frames among them."""

import hashlib
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from invar.config import Names, Positive, Share, Text, comma_separated, settings

LABELS = ("robots", "tasks", "objects")


@settings
class DataConfig:
    weights: Annotated[tuple[Positive, ...], BeforeValidator(comma_separated)] = ()
    """One for each corpus, which then gives that share of the pairs. By default, their sizes."""
    share: Annotated[Positive, Field(le=1)] = 1.0
    """Of the training episodes. A smaller share is a subset of a larger one."""
    robots: Names = ()
    tasks: Names = ()
    objects: Names = ()
    """Keep the pairs that show no other kind of object."""

    @property
    def is_subset(self) -> bool:
        return self.share < 1 or any(getattr(self, label) for label in LABELS)

    def keeps(self, labels: dict[str, Any]) -> bool:
        for label in LABELS:
            wanted, found = getattr(self, label), labels[label]
            if wanted and (found is None or not set(found) <= set(wanted)):
                return False
        lot = hashlib.sha256(labels["episode"].encode(errors="replace")).digest()[:6]
        return int.from_bytes(lot) < self.share * 2**48


@settings
class AnchorConfig:
    frames: Text
    """A folder of unlabelled real pictures. Teacher and student both see the same one."""
    share: Annotated[Positive, Field(lt=1)] = 0.1875
    """Of each batch."""
    jitter: Share = 0.0
    """The share of them that the student sees in another exposure and colour, with noise."""
