"""How soon a policy learns."""

import numpy as np


def epochs_to_reach(epochs: np.ndarray, scores: np.ndarray, share: float) -> float | None:
    """When straight lines from (0, 0) through the scores first reach a share of their peak."""
    if not (goal := share * scores.max()) > 0:
        return None
    x, y = np.append(0, epochs), np.append(0, scores)
    after = int(np.argmax(y >= goal))
    return float(np.interp(goal, y[after - 1 : after + 1], x[after - 1 : after + 1]))
