"""Which of a model's geoms and sites a camera sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from typing import Self

import mujoco
import numpy as np

from invar.errors import InvarError, suggest

DRAWN_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)  # MuJoCo's default
HIDDEN_GROUP = 5
# A visual shape stands in for a hull if it spans this share of two of the sides of the hull's box.
MIN_COVER = 0.5
# The other flags draw debugging aids.
FLAGS = ("TEXTURE", "TRANSPARENT", "STATIC", "TENDON", "SKIN", "FLEXEDGE", "FLEXFACE", "FLEXSKIN")
_FIRST_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)
_KINDS = ("body", "geom", "site", "tendon", "flex", "skin")
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


@dataclass(frozen=True)
class Visibility:
    """What is drawn of a model, in every view and mask."""

    geom_groups: tuple[int, ...] | None = None
    """By default groups 0 to 2, without the collision hulls that visual geoms stand in for."""
    site_groups: tuple[int, ...] = ()
    """By default none, since sites are markers that no real camera sees."""
    hidden: tuple[str, ...] = ()
    """Patterns of names to leave out. A body takes its geoms, sites and descendants with it."""
    flags: tuple[tuple[str, bool], ...] = ()
    """Values for those of MuJoCo's visualization flags that `FLAGS` names."""
    reflections: bool = False
    """Whether shiny floors mirror the scene, which renders it twice."""

    @classmethod
    def from_option(cls, option: mujoco.MjvOption, reflections: bool = True) -> Self:
        """What a simulator shows when it renders with `option`."""
        return cls(
            geom_groups=tuple(np.flatnonzero(option.geomgroup).tolist()),
            site_groups=tuple(np.flatnonzero(option.sitegroup).tolist()),
            flags=tuple((name, bool(option.flags[_flag(name)])) for name in FLAGS),
            reflections=reflections,
        )

    def overridden(
        self, geom_groups: Sequence[int], site_groups: Sequence[int], hidden: Sequence[str]
    ) -> Self:
        """A copy with a user's choices. Empty ones change nothing."""
        return replace(
            self,
            geom_groups=tuple(geom_groups) or self.geom_groups,
            site_groups=tuple(site_groups) or self.site_groups,
            hidden=(*self.hidden, *hidden),
        )

    def option(self) -> mujoco.MjvOption:
        """The options that render a model after `regroup`."""
        option = mujoco.MjvOption()
        option.geomgroup[:] = option.sitegroup[:] = DRAWN_GROUPS
        option.flags[_flag("RANGEFINDER")] = False
        for name, value in self.flags:
            option.flags[_flag(name)] = value
        return option

    def regroup(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Move all that is drawn into groups 0 to 2, and all else out of them.

        Rendering, ray casts and decimation then agree, and groups play no part in the physics.
        """
        hidden = _match(model, self.hidden)
        for body in range(1, model.nbody):  # Parents come before their children.
            hidden["body"][body] |= hidden["body"][model.body_parentid[body]]
        groups = model.geom_group.clip(0, HIDDEN_GROUP)
        if self.geom_groups is None:
            geoms = (groups < 3) & ~_covered_hulls(model, data)
        else:
            geoms = np.isin(groups, self.geom_groups)
        sites = np.isin(model.site_group.clip(0, HIDDEN_GROUP), self.site_groups)
        drawn = {
            "geom": geoms & ~hidden["body"][model.geom_bodyid],
            "site": sites & ~hidden["body"][model.site_bodyid],
        }
        for kind in _KINDS[1:]:
            group = getattr(model, f"{kind}_group")
            shown = drawn.get(kind, group < 3) & ~hidden[kind]
            group[shown & (group >= 3)] = 2
            group[~shown & (group < 3)] = HIDDEN_GROUP


def names(model: mujoco.MjModel, kind: str) -> list[str]:
    """The name of each body, geom, site, tendon, flex or skin. It may be empty."""
    objtype = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
    count = getattr(model, f"n{kind}")
    return [mujoco.mj_id2name(model, objtype, index) or "" for index in range(count)]


def geom_alpha(model: mujoco.MjModel) -> np.ndarray:
    """Each geom's opacity. Its own color wins over its material's, unless it is the default."""
    from_material = (model.geom_matid >= 0) & (model.geom_rgba == (0.5, 0.5, 0.5, 1)).all(axis=1)
    material_alpha = np.append(model.mat_rgba[:, 3], 1)[model.geom_matid]
    return np.where(from_material, material_alpha, model.geom_rgba[:, 3])


def collides(model: mujoco.MjModel) -> np.ndarray:
    """Whether each geom can touch any other."""
    touching = (model.geom_contype | model.geom_conaffinity) != 0
    touching[model.pair_geom1] = touching[model.pair_geom2] = True
    return touching


def geom_corners(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The corners of each geom's bounding box in the world's frame, (ngeom, 8, 3)."""
    local = model.geom_aabb[:, None, :3] + _CORNERS * model.geom_aabb[:, None, 3:]
    rotations = data.geom_xmat.reshape(-1, 3, 3)
    return data.geom_xpos[:, None] + np.einsum("gij,gcj->gci", rotations, local)


def cast_ray(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    start: np.ndarray,
    direction: np.ndarray,
    geoms: np.ndarray,
) -> tuple[float, int]:
    """The distance along a ray to the first of the geoms that a mask chooses, and its id.

    Both are -1 if there is none. MuJoCo chooses geoms by group, and skips those that are invisible.
    """
    hit = np.zeros(1, np.int32)
    groups = model.geom_group.copy()
    alpha = model.geom_rgba[:, 3].copy()
    materials = model.geom_matid.copy()
    model.geom_group[:] = ~geoms
    model.geom_rgba[:, 3] = 1
    model.geom_matid[:] = -1
    try:
        distance = mujoco.mj_ray(model, data, start, direction, _FIRST_GROUP, True, -1, hit)
    finally:
        model.geom_group[:] = groups
        model.geom_rgba[:, 3] = alpha
        model.geom_matid[:] = materials
    return distance, int(hit[0])


def _flag(name: str) -> int:
    return int(getattr(mujoco.mjtVisFlag, f"mjVIS_{name}"))


def _match(model: mujoco.MjModel, patterns: Sequence[str]) -> dict[str, np.ndarray]:
    matched = {kind: np.zeros(getattr(model, f"n{kind}"), bool) for kind in _KINDS}
    known = {kind: names(model, kind) for kind in _KINDS} if patterns else {}
    for pattern in patterns:
        fits = {
            kind: [index for index, name in enumerate(known[kind]) if _fits(name, pattern)]
            for kind in _KINDS
        }
        if not any(fits.values()):
            choices = {name for kind in _KINDS for name in known[kind] if name}
            raise InvarError(f"There is no '{pattern}' to hide. {suggest(pattern, choices)}")
        for kind, indices in fits.items():
            matched[kind][indices] = True
    return matched


def _fits(name: str, pattern: str) -> bool:
    return bool(name) and (name == pattern or fnmatchcase(name, pattern))


def _covered_hulls(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The geoms of group 0 that only serve collisions, as in robosuite and in URDF files.

    Such a rigid body is modelled twice, and its geoms of groups 1 and 2 fill the same space. A
    label or a lamp on a plain body does not, so that body stays.
    """
    touching = collides(model)
    solid = model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE
    hulls = solid & touching & (model.geom_group <= 0)
    alpha = geom_alpha(model)
    visuals = solid & ~touching & np.isin(model.geom_group, (1, 2)) & (alpha > 0)
    covered = np.zeros(model.ngeom, bool)
    if not (hulls.any() and visuals.any()):
        return covered
    corners = geom_corners(model, data)
    for own_hulls, own_visuals in _rigid_bodies(model, hulls, visuals):
        hull = corners[own_hulls]
        visual = corners[own_visuals]
        # A translucent zone may surround a body without being its look.
        is_alike = alpha[own_visuals].max() == 1 or _cover(visual, hull) >= MIN_COVER
        covered[own_hulls] |= is_alike and _cover(hull, visual) >= MIN_COVER
    return covered


def _rigid_bodies(
    model: mujoco.MjModel, hulls: np.ndarray, visuals: np.ndarray
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """The hulls and the visual geoms of each set of bodies that have no joint between them."""
    weld = model.body_weldid[model.geom_bodyid]
    owner = np.where(weld > 0, weld, model.body_rootid[model.geom_bodyid])
    for body in np.intersect1d(owner[hulls], owner[visuals]):
        own_hulls = np.flatnonzero(hulls & (owner == body))
        own_visuals = np.flatnonzero(visuals & (owner == body))
        if body:
            yield own_hulls, own_visuals
        else:  # The world's geoms have nothing to do with one another.
            yield from product(own_hulls[:, None], own_visuals[:, None])


def _cover(inner: np.ndarray, outer: np.ndarray) -> float:
    """How much of the box around the `inner` corners lies in the box around the `outer` ones."""
    low = inner.min(axis=(0, 1))
    high = inner.max(axis=(0, 1))
    overlap = np.minimum(high, outer.max(axis=(0, 1))) - np.maximum(low, outer.min(axis=(0, 1)))
    if (overlap < 0).any():
        return 0.0
    # The thinnest overlap is left out, since a visual table top may be thinner than its hull.
    shares = np.sort(overlap / np.maximum(high - low, 1e-9))
    return float(shares[1])
