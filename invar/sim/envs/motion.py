"""States to render from an environment that has no demonstrations."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from gymnasium import spaces

from invar.sim.envs.base import SimEnv
from invar.sim.envs.external import ExternalEnv
from invar.sim.state import SceneState

MAX_STEPS = 500
RANDOM_STEPS = 100
CORRELATION = 0.9  # of a random action with the one before
SPREAD = 0.4  # The actions' standard deviation, as a share of half their range.


def episode_states(env: SimEnv, seed: int) -> list[SceneState]:
    """Each state of one episode, moved by the expert or else by smooth random actions."""
    env.reset(seed=seed)
    states = [env.state()]
    actions = env.expert() if env.has_expert else _random_actions(env.action_space, seed)
    for action in islice(actions, MAX_STEPS):
        if isinstance(env, ExternalEnv):  # It may have no test of success, and needs none here.
            _, success, ended = env.advance(action)
        else:
            _, _, success, ended, _ = env.step(action)
        states.append(env.state())
        if ended or (success and env.has_expert):
            break
    return states


def _random_actions(space: spaces.Space, seed: int) -> Iterator[np.ndarray]:
    """An Ornstein-Uhlenbeck process about the middle of the action space."""
    assert isinstance(space, spaces.Box)
    rng = np.random.default_rng([seed, 3])
    bounded = (np.abs(space.low) < 1e6) & (np.abs(space.high) < 1e6)
    low = np.where(bounded, space.low, -1)
    high = np.where(bounded, space.high, 1)
    offset = np.zeros(space.shape)
    for _ in range(RANDOM_STEPS):
        push = SPREAD * np.sqrt(1 - CORRELATION**2) * rng.standard_normal(space.shape)
        offset = CORRELATION * offset + push
        yield (low + high) / 2 + offset.clip(-1, 1) * (high - low) / 2
