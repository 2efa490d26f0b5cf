"""Renders a state in colour, and as a mask.

Appearance is applied to MuJoCo's `MjvScene`, and never to the state, so it cannot disturb the
physics. Edges are smoothed by supersampling at twice the size: in software that costs half as
much as multisampling, and it cannot invent mask ids.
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
from invar.sim.render.decimate import decimate_model
from invar.sim.scene import DEFORMABLE, OTHER, SKY, Scene

SUPERSAMPLE = 2
# This is the side in pixels. Several lights share its area, since each fills a map of its own.
MAX_SHADOW_MAP = 1024
MAX_EXTRA_GEOMS = 1000  # clutter, tendon segments, cloth and skins
_Flag = mujoco.mjtRndFlag
_GEOM = int(mujoco.mjtObj.mjOBJ_GEOM)
_DEFORMABLES = (int(mujoco.mjtObj.mjOBJ_FLEX), int(mujoco.mjtObj.mjOBJ_SKIN))


@functools.cache
def _gl_context() -> Any:
    """The process's one context. MuJoCo renders to its own buffer, so the size does not matter."""
    # MuJoCo reads MUJOCO_GL on import, which a user's program may do before a backend is chosen.
    if (name := os.environ.get("MUJOCO_GL")) in ("egl", "osmesa"):
        return importlib.import_module(f"mujoco.{name}").GLContext(16, 16)
    return mujoco.GLContext(16, 16)


class Renderer:
    """An offscreen renderer of one scene. Call `set_state`, and then `color` or `mask`."""

    def __init__(
        self, scene: Scene, height: int, width: int, mesh_tolerance: float = 0.0015
    ) -> None:
        self.scene = scene
        self.height = height
        self.width = width
        model = scene.model
        self._rect = mujoco.MjrRect(0, 0, width * SUPERSAMPLE, height * SUPERSAMPLE)
        model.vis.global_.offwidth = self._rect.width
        model.vis.global_.offheight = self._rect.height
        model.vis.quality.offsamples = 0
        shadow_map = int(MAX_SHADOW_MAP / max(1, model.light_castshadow.sum()) ** 0.5)
        model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, shadow_map)
        # Nothing lies under a floor, and it would only stripe itself with its own shadow.
        model.geom_castshadow[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE] = False
        _gl_context().make_current()
        decimated = decimate_model(model, mesh_tolerance)
        self._context = mujoco.MjrContext(decimated, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._options = mujoco.MjvOption()
        self._options.sitegroup[:] = 0  # Sites are markers, which no real camera sees.
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self.mjv_scene = mujoco.MjvScene(model, maxgeom=model.ngeom + MAX_EXTRA_GEOMS)
        self._warp: np.ndarray | None = None
        self._entries = self.mjv_scene.geoms  # MuJoCo builds this tuple again on each access.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _gl_context().make_current()
        self._context.free()

    def set_state(self, data: mujoco.MjData, viewpoint: camera.Viewpoint) -> camera.CameraParams:
        """Set up the clean view of a state, undoing any appearance. Returns the camera's
        parameters.
        """
        _gl_context().make_current()  # The user's program may have made another context current.
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        model = self.scene.model
        mjv_scene = self.mjv_scene
        categories = mujoco.mjtCatBit.mjCAT_STATIC | mujoco.mjtCatBit.mjCAT_DYNAMIC
        mjv_camera = viewpoint.resolve(model)
        mujoco.mjv_updateScene(model, data, self._options, None, mjv_camera, categories, mjv_scene)
        mjv_scene.flags[_Flag.mjRND_REFLECTION] = False  # It would render the whole scene again.
        mjv_scene.flags[_Flag.mjRND_SKYBOX] = True
        for gl_camera in mjv_scene.camera:
            gl_camera.frustum_width = 0  # Pixels are square, whatever the sensor's shape.
        params = camera.describe(mjv_scene, self.height, self.width)
        self._warp = None
        if viewpoint.fisheye and params["projection"] == "pinhole":
            self._use_fisheye(params)
        return params

    def _use_fisheye(self, params: camera.CameraParams) -> None:
        """Widen the frustum to what the fisheye samples, and update `params` to that lens."""
        focal = lens.fisheye_focal(params["focal"], self.height, self.width)
        height = self._rect.height
        self._warp, pinhole_focal = lens.fisheye_map(SUPERSAMPLE * focal, height, self._rect.width)
        for gl_camera in self.mjv_scene.camera:
            gl_camera.frustum_center = 0
            gl_camera.frustum_top = gl_camera.frustum_near * height / 2 / pinhole_focal
            gl_camera.frustum_bottom = -gl_camera.frustum_top
        params["projection"] = "fisheye"
        params["focal"] = focal
        params["principal"] = [self.width / 2, self.height / 2]

    def add(
        self, kind: Any, size: np.ndarray, position: np.ndarray, rotation: np.ndarray
    ) -> mujoco.MjvGeom:
        """Add a shape, of half-sides `size`, to this view alone. The mask shows it as scenery."""
        geom = self._entries[self.mjv_scene.ngeom]
        mujoco.mjv_initGeom(geom, kind, size, position, rotation, np.ones(4, np.float32))
        geom.size[:] = size
        geom.objtype = mujoco.mjtObj.mjOBJ_UNKNOWN
        geom.objid = -1
        geom.segid = self.mjv_scene.ngeom
        geom.category = mujoco.mjtCatBit.mjCAT_STATIC
        geom.castshadow = True
        geom.texcoord = False
        self.mjv_scene.ngeom += 1
        return geom

    def model_geoms(self) -> Iterable[tuple[int, mujoco.MjvGeom]]:
        """Each visible geom of the model: its id, and its entry in `mjv_scene`."""
        entries = self._entries[: self.mjv_scene.ngeom]
        return ((geom.objid, geom) for geom in entries if geom.objtype == _GEOM)

    def upload(self, slot: str, pixels: np.ndarray) -> int:
        """Fill one of the scene's texture slots, and return its id."""
        model = self.scene.model
        index = model.texture(f"invar/{slot}").id
        model.tex_data[model.tex_adr[index] :][: pixels.size] = pixels.ravel()
        mujoco.mjr_uploadTexture(model, self._context, index)
        return index

    def color(self) -> np.ndarray:
        """Render the colour image, (2H, 2W, 3) uint8."""
        pixels = np.empty((self._rect.height, self._rect.width, 3), np.uint8)
        mujoco.mjr_render(self._rect, self.mjv_scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._rect, self._context)
        if self._warp is None:
            return pixels[::-1]
        # The lens is symmetric, so it may be applied while the rows are still upside down.
        return pixels.reshape(-1, 3).take(self._warp, axis=0)[::-1]

    def mask(self) -> np.ndarray:
        """Render the mask, (2H, 2W) uint16, of indices into `scene.parts`."""
        id_flags = [int(_Flag.mjRND_SEGMENT), int(_Flag.mjRND_IDCOLOR)]
        self.mjv_scene.flags[id_flags] = True
        pixels = self.color()
        self.mjv_scene.flags[id_flags] = False
        parts = np.full(self.mjv_scene.ngeom + 1, SKY, np.uint16)
        for geom in self._entries[: self.mjv_scene.ngeom]:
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
