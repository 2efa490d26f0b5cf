"""The Push-T expert beside the human demonstrations, by the same measures.

python benchmarks/pusht.py DATA/pusht-human-206/pusht.npz [--episodes 100]
"""

import argparse
from pathlib import Path

import numpy as np
import shapely

from invar.metrics import intervals
from invar.report.metric_labels import Unit
from invar.sim.envs.pusht.env import PushT
from invar.sim.envs.pusht.tee import GOAL, OUTLINE, PUSHER_RADIUS, to_arena

HZ = 10
FIRST_SEED = 1000
TOUCHING = 1  # px between the pusher and the block
NEAR = 50
RETREAT_CONE = np.radians(30)
MOVING = 5  # px/s
COLUMNS = {
    "coverage": ("Best coverage", Unit(1, 3)),
    "success": ("Above 0.95", Unit(100, 0, "%")),
    "retreat": ("Retreat", Unit(100, 1, "%")),
    "bouts": ("Bouts", Unit(1, 1)),
    "pushing": ("Pushing (px/s)", Unit(1, 0)),
    "orbiting": ("Orbiting (px/s)", Unit(1, 0)),
    "seconds": ("Seconds", Unit(1, 1)),
}


def expert_states(seed: int) -> np.ndarray:
    env = PushT()
    env.reset(seed=seed)
    states = [env.physics.get_obs()]
    for action in env.expert():
        _, _, success, truncated, _ = env.step(action)
        states.append(env.physics.get_obs())
        if success or truncated:
            break
    return np.array(states)


def describe(states: np.ndarray) -> dict[str, float]:
    """Retreat is the share of the pusher's path that leads straight away from a block nearby."""
    blocks = shapely.polygons(to_arena(OUTLINE, states[:, None, 2:]))
    goal = shapely.Polygon(to_arena(OUTLINE, GOAL))
    coverage = shapely.area(shapely.intersection(blocks, goal)).max() / goal.area
    lines = shapely.shortest_line(blocks, shapely.points(states[:, :2]))[:-1]
    away = np.diff(shapely.get_coordinates(lines).reshape(-1, 2, 2), axis=1)[:, 0]
    steps = np.diff(states[:, :2], axis=0)
    distance = np.linalg.norm(away, axis=1)
    length = np.linalg.norm(steps, axis=1)
    touching, near = (distance < PUSHER_RADIUS + gap for gap in (TOUCHING, NEAR))
    retreating = near & ((away * steps).sum(axis=1) > np.cos(RETREAT_CONE) * distance * length)
    moving = HZ * length > MOVING
    return {
        "coverage": coverage,
        "success": coverage > 0.95,
        "retreat": length[retreating].sum() / length.sum(),
        "bouts": 1 + (np.diff(np.flatnonzero(touching)) > HZ / 2).sum(),
        "pushing": HZ * np.median(length[touching & moving]),
        "orbiting": HZ * np.median(length[~touching & moving]),
        "seconds": len(steps) / HZ,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("human", type=Path)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    args = parser.parse_args()
    with np.load(args.human) as file:
        people = np.split(file["state"].astype(float), file["episode_ends"][:-1])
    expert = [expert_states(args.first_seed + number) for number in range(args.episodes)]
    print(f"| | Episodes | {' | '.join(title for title, _ in COLUMNS.values())} |")
    print("|---" * (2 + len(COLUMNS)) + "|")
    for name, episodes in (("People", people), ("Expert", expert)):
        rows = list(map(describe, episodes))
        labels = list(map(str, range(len(episodes))))
        metrics = {
            key: intervals.bootstrap_mean([row[key] for row in rows], labels) for key in COLUMNS
        }
        cells = (
            unit.format(intervals.summarize(metrics), key) for key, (_, unit) in COLUMNS.items()
        )
        print(f"| {name} | {len(episodes)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
