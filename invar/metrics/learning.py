"""How quickly a policy's learning curve rises."""

import numpy as np


def epochs_to_reach(epochs: np.ndarray, scores: np.ndarray, share: float) -> float | None:
    """The epoch at which the curve, interpolated from (0, 0), first reaches a share of its peak."""
    goal = share * scores.max()
    if not goal > 0:
        return None
    curve = np.append(0, scores)
    after = int(np.argmax(curve >= goal))
    segment = slice(after - 1, after + 1)
    return float(np.interp(goal, curve[segment], np.append(0, epochs)[segment]))
