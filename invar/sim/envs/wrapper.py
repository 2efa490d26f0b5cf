"""The Gymnasium wrapper that `invar.randomize` returns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import RecordConstructorArgs

from invar.errors import InvarError, suggest
from invar.sim.envs import gl_thread
from invar.sim.envs.adapters import adapter_for
from invar.sim.envs.base import SimEnv, check_size
from invar.sim.envs.conditions import CONDITIONS
from invar.sim.envs.custom import CustomEnv
from invar.sim.envs.episode_renderer import EpisodeRenderer, texture_bank
from invar.sim.envs.mirror import Mirror
from invar.sim.randomization import FACTORS, Appearance
from invar.sim.randomization.lights import FAMILIES
from invar.sim.randomization.texture_bank import matching, matching_parts
from invar.sim.render.renderer import SUPERSAMPLE

MASK_ROLES = ("scenery", "robot", "object")


class RandomizedEnv(gymnasium.Wrapper, RecordConstructorArgs):
    """Adds randomized frames to an environment. `invar.randomize` documents the arguments.

    An observation keeps the environment's entries, or holds its one array under "state". The frames
    are under "pixels", and the masks under "masks", each by camera.
    """

    def __init__(
        self,
        env: Any,
        *,
        condition: str | Sequence[str],
        cameras: Sequence[str] | None,
        size: tuple[int, int],
        resample: str,
        split: str,
        seed: int | None,
        observe: bool,
        masks: bool,
        antialias: bool,
        protect: Sequence[str],
        textures: str | None,
        backgrounds: str | None,
    ) -> None:
        # With these, `gymnasium.make(env.spec)` builds the wrapper again.
        RecordConstructorArgs.__init__(
            self,
            condition=condition,
            cameras=cameras,
            size=size,
            resample=resample,
            split=split,
            seed=seed,
            observe=observe,
            masks=masks,
            antialias=antialias,
            protect=protect,
            textures=textures,
            backgrounds=backgrounds,
        )
        check_size(size)
        _check_choice("resample", resample, ("episode", "step"))
        _check_choice("split", split, list(FAMILIES))
        self._factors = _factors_of(condition)
        self._view: Mirror | SimEnv
        if isinstance(own := getattr(env, "unwrapped", None), SimEnv):
            self._view = own
            super().__init__(env)
            self.cameras = list(cameras or [own.camera])
        else:
            self._view = Mirror(adapter_for(env))
            super().__init__(self._view.adapter.env)
            self.cameras = list(cameras or self._view.default_cameras)
            self._view.check_cameras(self.cameras)
        self._is_custom = isinstance(env, CustomEnv)
        self._bank = texture_bank(textures, backgrounds, tuple(protect))
        self._size = size
        self._split = split
        self._supersample = SUPERSAMPLE if antialias else 1
        self._seed = seed
        self._resamples_steps = resample == "step"
        self._observes = observe
        self._has_masks = masks
        self._rng = np.random.default_rng(seed)
        self._steps: int | None = None  # since the reset
        self._appearance_seed = 0
        self._is_sampled = False
        self._frames: np.ndarray | None = None  # of the current state, once they are rendered
        self._renderer: EpisodeRenderer | None = None
        self.metadata = self.env.metadata | {"render_modes": ["rgb_array"]}
        if observe or masks:
            self.observation_space = self._space(self.env.observation_space)

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """None for a `CustomEnv`, since a spec would build it again without its settings."""
        return None if self._is_custom else super().spec

    @property
    def appearance(self) -> Appearance:
        """The current appearance's parameters, by factor, as plain JSON."""
        return gl_thread.call(self._current_renderer).appearance

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, self._seed or 0])
        self._steps = 0
        if isinstance(self._view, Mirror):
            self._view.reset()
        self._check_protected()
        self._next_appearance()
        gl_thread.call(self._current_renderer)  # The clutter is placed around the first state.
        return self._observe(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        steps = self._steps_taken()
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps = steps + 1
        self._frames = None
        if self._resamples_steps:
            self._next_appearance()
        return self._observe(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        """The cameras' frames side by side, (H, cameras * W, 3) uint8."""
        if self._frames is None or not self._observes:
            self._frames = gl_thread.call(self._render_frames)
        return np.hstack(list(self._frames))

    def close(self) -> None:
        if self._renderer:
            gl_thread.call(self._renderer.close)
        self._steps = None
        super().close()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # Buffers must be freed in their own context, or they take the simulator's with them.
        episode = vars(self).get("_renderer")
        if episode and episode.renderer and not is_exiting():
            gl_thread.defer(episode.renderer.close)

    def _steps_taken(self) -> int:
        if self._steps is None:
            raise InvarError("This environment has no episode yet. Call env.reset() first.")
        return self._steps

    def _next_appearance(self) -> None:
        self._appearance_seed = int(self._rng.integers(2**53))
        self._is_sampled = False
        self._frames = None

    def _current_renderer(self) -> EpisodeRenderer:
        """The renderer, with the current state and appearance. Call it on the OpenGL thread."""
        self._steps_taken()
        if isinstance(self._view, Mirror):
            self._view.sync()
        if not self._renderer:
            self._renderer = EpisodeRenderer(
                self._view,
                self.cameras,
                self._size,
                self._factors,
                self._split,
                self._appearance_seed,
                self._bank,
                self._supersample,
            )
        elif not (self._is_sampled and self._renderer.is_current):
            self._renderer.new_episode(self._appearance_seed)
        self._is_sampled = True
        return self._renderer

    def _render_frames(self) -> np.ndarray:
        return self._current_renderer().render(self._steps_taken())

    def _render_masks(self) -> np.ndarray:
        masks = self._current_renderer().masks()
        roles = [MASK_ROLES.index(part.role) for part in self._view.scene.parts]
        return np.array(roles, np.uint8).take(masks)

    def _observe(self, observation: Any) -> Any:
        added = {}
        if self._observes:
            self._frames = gl_thread.call(self._render_frames)
            added["pixels"] = dict(zip(self.cameras, self._frames.copy(), strict=True))
        if self._has_masks:
            masks = gl_thread.call(self._render_masks)
            added["masks"] = dict(zip(self.cameras, masks, strict=True))
        return _entries(observation) | added if added else observation

    def _space(self, inner: spaces.Space) -> spaces.Dict:
        entries = _entries(inner)
        if self._observes:
            frame = spaces.Box(0, 255, (*self._size, 3), np.uint8)
            entries["pixels"] = spaces.Dict(dict.fromkeys(self.cameras, frame))
        if self._has_masks:
            mask = spaces.Box(0, len(MASK_ROLES) - 1, self._size, np.uint8)
            entries["masks"] = spaces.Dict(dict.fromkeys(self.cameras, mask))
        return spaces.Dict(entries)

    def _check_protected(self) -> None:
        """Refuse a pattern that protects nothing, where every episode has the same bodies."""
        if isinstance(self._view, Mirror) and not self._renderer:
            scene = self._view.scene
            model = scene.model
            for pattern in self._bank.protect:
                if not (matching(scene, pattern) or matching_parts(scene, pattern)):
                    bodies = [model.body(body).name for body in range(1, model.nbody)]
                    hint = suggest(pattern, filter(None, bodies))
                    raise InvarError(f"protect: no body or geom matches '{pattern}'. {hint}")


def _entries(value: Any) -> dict[str, Any]:
    """The entries of an observation, or of its space."""
    return dict(value.items()) if isinstance(value, Mapping | spaces.Dict) else {"state": value}


def _factors_of(condition: str | Sequence[str]) -> Sequence[str]:
    if isinstance(condition, str):
        _check_choice("condition", condition, [name for name in CONDITIONS if name != "objects"])
        return CONDITIONS[condition]
    for factor in condition:
        _check_choice("factor", factor, list(FACTORS))
    return condition


def _check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InvarError(f"There is no {what} '{value}'. {suggest(value, choices)}")
