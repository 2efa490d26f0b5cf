"""The process's OpenGL context, and the textures in it that appearances are painted with.

The textures belong to a small model of their own, and are lent to each scene's `MjrContext`. So a
scene needs no room for them, and may be a model that someone else has compiled.
"""

import functools
import importlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import mujoco
import numpy as np

from invar.errors import InvarError
from invar.sim import versions

T = TypeVar("T")


@dataclass(frozen=True)
class SlotGroup:
    """The square textures that one palette may fill."""

    count: int
    size: int  # px


class Slot(NamedTuple):
    """One texture of a group: a 2-D one if it is flat, and otherwise a cube map."""

    group: str
    number: int
    is_flat: bool


SLOT_GROUPS = {
    "robot": SlotGroup(2, 64),
    "object": SlotGroup(6, 64),
    "scenery": SlotGroup(2, 256),
    "floor": SlotGroup(1, 128),
    "clutter": SlotGroup(2, 64),
}
_SLOTS = [
    Slot(name, number, is_flat)
    for name, group in SLOT_GROUPS.items()
    for number in range(group.count)
    for is_flat in (False, True)
]
_SLOT_IDS = {slot: id_ for id_, slot in enumerate(_SLOTS)}
_ROLES = int(mujoco.mjtTextureRole.mjNTEXROLE)
_RGB = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)


def _once_per_thread(make: Callable[[], T]) -> Callable[[], T]:
    """A context can be current in only one thread, so each thread that renders has its own."""
    cached = functools.cache(lambda _thread: make())
    return lambda: cached(threading.get_ident())


@_once_per_thread
def gl_context() -> Any:
    """The thread's one context. MuJoCo renders to its own buffer, so the size does not matter."""
    # MuJoCo reads MUJOCO_GL on import, which a user's program may do before a backend is chosen.
    if (name := os.environ.get("MUJOCO_GL")) in ("egl", "osmesa"):
        context = importlib.import_module(f"mujoco.{name}").GLContext(16, 16)
    else:
        context = mujoco.GLContext(16, 16)
    # It lasts as long as the process. At exit EGL has shut down, and freeing it prints an error.
    context.free = lambda: None
    return context


class _SharedTextures:
    """The model and the `MjrContext` that own the slots, and what each slot holds now."""

    def __init__(self) -> None:
        spec = mujoco.MjSpec()
        kinds = mujoco.mjtTexture
        for id_, slot in enumerate(_SLOTS):
            size = SLOT_GROUPS[slot.group].size
            spec.add_texture(
                name=str(id_),
                type=kinds.mjTEXTURE_2D if slot.is_flat else kinds.mjTEXTURE_CUBE,
                width=size,
                height=size,
                nchannel=3,
            ).data = bytes(3 * size * size)
        spec.visual.global_.offwidth = spec.visual.global_.offheight = 16
        spec.visual.quality.shadowsize = spec.visual.quality.offsamples = 0
        self.model = spec.compile()
        self.context = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.contents: dict[Slot, object] = {}


_shared_textures = _once_per_thread(_SharedTextures)


class TextureSlots:
    """The slots, as one scene sees them: after its own textures and materials."""

    def __init__(self, model: mujoco.MjModel, context: mujoco.MjrContext) -> None:
        self._shared = _shared_textures()
        self._first_texture = model.ntex
        self._first_material = model.nmat
        count = len(_SLOTS)
        # Each slot gets two materials, of which the second maps it uniformly.
        room = len(context.texture) - 2 * count
        if max(model.ntex, 0 if versions.GEOMS_HAVE_TEXTURES else model.nmat) > room:
            raise InvarError(f"A scene may have at most {room} textures, and as many materials.")
        textures = slice(model.ntex, model.ntex + count)
        context.texture[textures] = self._shared.context.texture[:count]
        context.textureType[textures] = self._shared.context.textureType[:count]
        if not versions.GEOMS_HAVE_TEXTURES:
            materials = slice(model.nmat, model.nmat + 2 * count)
            texture_ids = context.mat_texid.reshape(-1, _ROLES)[materials]
            texture_ids[:] = -1
            texture_ids[:, _RGB] = model.ntex + np.arange(count).repeat(2)
            context.mat_texuniform[materials] = np.tile([0, 1], count)
            context.mat_texrepeat.reshape(-1, 2)[materials] = 1

    def fill(self, slot: Slot, key: object, make: Callable[[int], np.ndarray]) -> None:
        """Upload the picture that `make` gives for a side, unless the slot holds `key` already."""
        shared = self._shared
        if shared.contents.get(slot) == key:
            return
        id_ = _SLOT_IDS[slot]
        pixels = make(SLOT_GROUPS[slot.group].size)
        shared.model.tex_data[shared.model.tex_adr[id_] :][: pixels.size] = pixels.ravel()
        mujoco.mjr_uploadTexture(shared.model, shared.context, id_)
        shared.contents[slot] = key

    def wrap(self, geom: mujoco.MjvGeom, slot: Slot, uniform: bool) -> None:
        """Give a geom a slot's texture. A `uniform` one is scaled by the geom's size."""
        id_ = _SLOT_IDS[slot]
        geom.matid = self._first_material + 2 * id_ + uniform
        if versions.GEOMS_HAVE_TEXTURES:
            geom.texid = self._first_texture + id_
            geom.texuniform = uniform
            geom.texrepeat[:] = 1

    def strip(self, geom: mujoco.MjvGeom) -> None:
        """Take a geom's texture off."""
        geom.matid = -1
        if versions.GEOMS_HAVE_TEXTURES:
            geom.texid = -1
