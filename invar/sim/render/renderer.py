"""Draws a state clean, randomized, and as a mask.

Appearance is applied to MuJoCo's list of things to draw, and never to the state, so it cannot
disturb the physics. Edges are smoothed by drawing at twice the size: in software that costs half
as much as multisampling, and it cannot invent mask ids.
"""

import functools
import importlib
import os
from collections.abc import Iterable
from typing import Any, Self

import mujoco
import numpy as np
from PIL import Image

from invar.sim.render import camera, lens
from invar.sim.render.decimate import for_drawing
from invar.sim.scene import DEFORMABLE, OTHER, SKY, Scene

SUPERSAMPLE = 2
# px a side. Several lights share that area, since each fills a map of its own.
MAX_SHADOW_MAP = 1024
MAX_EXTRA_GEOMS = 1000  # clutter, tendon segments, cloth and skins
_Flag = mujoco.mjtRndFlag
_GEOM = int(mujoco.mjtObj.mjOBJ_GEOM)
_DEFORMABLES = (int(mujoco.mjtObj.mjOBJ_FLEX), int(mujoco.mjtObj.mjOBJ_SKIN))


@functools.cache
def _gl_context() -> Any:
    """One for the process. Drawing goes to MuJoCo's own buffer, so its size does not matter."""
    # MuJoCo reads MUJOCO_GL on import, which a user's program may do before a backend is chosen.
    if (name := os.environ.get("MUJOCO_GL")) in ("egl", "osmesa"):
        return importlib.import_module(f"mujoco.{name}").GLContext(16, 16)
    return mujoco.GLContext(16, 16)


class Renderer:
    def __init__(
        self, scene: Scene, height: int, width: int, mesh_tolerance: float = 0.0015
    ) -> None:
        self.scene, self.height, self.width = scene, height, width
        model = scene.model
        self._rect = mujoco.MjrRect(0, 0, width * SUPERSAMPLE, height * SUPERSAMPLE)
        model.vis.global_.offwidth, model.vis.global_.offheight = (
            self._rect.width,
            self._rect.height,
        )
        model.vis.quality.offsamples = 0
        shadow_map = int(MAX_SHADOW_MAP / max(1, model.light_castshadow.sum()) ** 0.5)
        model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, shadow_map)
        # Nothing lies under a floor, and it would only stripe itself with its own shadow.
        model.geom_castshadow[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE] = False
        _gl_context().make_current()
        self._context = mujoco.MjrContext(
            for_drawing(model, mesh_tolerance), mujoco.mjtFontScale.mjFONTSCALE_50
        )
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0  # sites are markers, which no real camera sees
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self.view = mujoco.MjvScene(model, maxgeom=model.ngeom + MAX_EXTRA_GEOMS)
        self._warp: np.ndarray | None = None
        self._entries = self.view.geoms  # MuJoCo would build this tuple again on every access

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _gl_context().make_current()
        self._context.free()

    def look(self, data: mujoco.MjData, viewpoint: camera.Viewpoint) -> dict[str, Any]:
        """Set up the clean view of a state, undoing any appearance. Describes the camera."""
        _gl_context().make_current()  # the user's program may have drawn with a context of its own
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        model, view = self.scene.model, self.view
        everything = mujoco.mjtCatBit.mjCAT_STATIC | mujoco.mjtCatBit.mjCAT_DYNAMIC
        eye = viewpoint.resolve(model)
        mujoco.mjv_updateScene(model, data, self._options, None, eye, everything, view)
        view.flags[_Flag.mjRND_REFLECTION] = False  # it draws the whole scene again
        view.flags[_Flag.mjRND_SKYBOX] = True
        for eye in view.camera:
            eye.frustum_width = 0  # square pixels, whatever the shape of the camera's sensor
        described = camera.describe(view, self.height, self.width)
        self._warp = None
        if viewpoint.fisheye and described["projection"] == "pinhole":
            described |= self._fit_fisheye(described["focal"])
        return described

    def _fit_fisheye(self, pinhole_focal: float) -> dict[str, Any]:
        focal = lens.fisheye_focal(pinhole_focal, self.height, self.width)
        self._warp, wider = lens.fisheye_map(
            SUPERSAMPLE * focal, self._rect.height, self._rect.width
        )
        for eye in self.view.camera:
            top = eye.frustum_near * self._rect.height / 2 / wider
            eye.frustum_center, eye.frustum_bottom, eye.frustum_top = 0, -top, top
        return {
            "projection": "fisheye",
            "focal": focal,
            "principal": [self.width / 2, self.height / 2],
        }

    def add(
        self, kind: Any, size: np.ndarray, position: np.ndarray, rotation: np.ndarray
    ) -> mujoco.MjvGeom:
        """Add a shape, of half-sides `size`, to this view alone. The mask shows it as scenery."""
        geom = self._entries[self.view.ngeom]
        mujoco.mjv_initGeom(geom, kind, size, position, rotation, np.ones(4, np.float32))
        geom.size[:] = size
        geom.objtype, geom.objid, geom.segid = mujoco.mjtObj.mjOBJ_UNKNOWN, -1, self.view.ngeom
        geom.category, geom.castshadow, geom.texcoord = mujoco.mjtCatBit.mjCAT_STATIC, True, False
        self.view.ngeom += 1
        return geom

    def drawn_geoms(self) -> Iterable[tuple[int, mujoco.MjvGeom]]:
        """Each visible geom of the model: its id, and its entry in the list to draw."""
        entries = self._entries[: self.view.ngeom]
        return ((geom.objid, geom) for geom in entries if geom.objtype == _GEOM)

    def upload(self, slot: str, pixels: np.ndarray) -> int:
        """Fill one of the scene's texture slots, and return its id."""
        model = self.scene.model
        index = model.texture(f"invar/{slot}").id
        model.tex_data[model.tex_adr[index] :][: pixels.size] = pixels.ravel()
        mujoco.mjr_uploadTexture(model, self._context, index)
        return index

    def colour(self) -> np.ndarray:
        """(H, W, 3) uint8, still at twice the size."""
        pixels = np.empty((self._rect.height, self._rect.width, 3), np.uint8)
        mujoco.mjr_render(self._rect, self.view, self._context)
        mujoco.mjr_readPixels(pixels, None, self._rect, self._context)
        if self._warp is None:
            return pixels[::-1]
        # The lens is symmetric, so it may be applied while the rows are still upside down.
        return pixels.reshape(-1, 3).take(self._warp, axis=0)[::-1]

    def mask(self) -> np.ndarray:
        """(H, W) uint16 indices into `scene.parts`, still at twice the size."""
        id_flags = [int(_Flag.mjRND_SEGMENT), int(_Flag.mjRND_IDCOLOR)]
        self.view.flags[id_flags] = True
        pixels = self.colour()
        self.view.flags[id_flags] = False
        parts = np.full(self.view.ngeom + 1, SKY, np.uint16)
        for geom in self._entries[: self.view.ngeom]:
            if geom.objtype == _GEOM:
                parts[geom.segid + 1] = self.scene.geom_part[geom.objid]
            else:
                parts[geom.segid + 1] = DEFORMABLE if geom.objtype in _DEFORMABLES else OTHER
        parts[0] = SKY
        return parts.take(pixels[..., 0] | pixels[..., 1].astype(np.uint16) << 8)


def downsample_color(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).reduce(SUPERSAMPLE))


def downsample_mask(mask: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(mask[::SUPERSAMPLE, ::SUPERSAMPLE])
