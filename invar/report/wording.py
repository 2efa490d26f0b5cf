"""How figures are named and written, the same on the page and in the terminal."""

from dataclasses import dataclass
from typing import Any

READS = {
    "accuracy": (
        "Patch matching",
        "Robot and object patches that find their own place in a shifted window of the randomized "
        "view, so that position cannot help.",
    ),
    "aligned": (
        "Aligned, all patches",
        "The same search without the shift, over the whole frame. Position helps here.",
    ),
    "other_state": (
        "Control: another state",
        "The aligned search against a different state's frame: what position alone earns.",
    ),
}


@dataclass(frozen=True)
class Share:
    value: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, figures: dict[str, Any], name: str) -> "Share":
        return cls(figures[name], figures["intervals"][name])

    @property
    def percent(self) -> str:
        return "n/a" if self.value is None else f"{self.value:.1%}"

    @property
    def span(self) -> str:
        if self.interval is None:
            return "no interval"
        return f"{100 * self.interval[0]:.1f} to {100 * self.interval[1]:.1f}"

    def __str__(self) -> str:
        return self.percent if self.value is None else f"{self.percent} ({self.span})"


def verdict(result: dict[str, Any]) -> str:
    removed = Share.of(result, "errors_removed")
    if result["inputs"]["encoder"] == result["inputs"]["backbone"]:
        return "These are the backbone's own weights, so there is nothing to compare."
    if removed.value is None:
        return "No share of errors removed can be given: none were made, or the patches differ."
    if removed.interval is None:
        return "One episode gives no interval, so the difference from the backbone is inconclusive."
    if removed.interval[0] <= 0 <= removed.interval[1]:
        return "The difference from the backbone is inconclusive on these pairs."
    if removed.value < 0:
        return f"It makes {-removed.value:.0%} more patch-matching errors than its backbone."
    return f"It removes {removed.value:.0%} of the backbone's patch-matching errors."
