"""Renders a state in color, and as a mask.

Appearance is applied to MuJoCo's `MjvScene`, and never to the state, so it cannot disturb the
physics. Edges are smoothed by supersampling at twice the size: in software that costs half as
much as multisampling, and it cannot invent mask ids.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import mujoco
import numpy as np
from PIL import Image

from invar.sim import versions
from invar.sim.render import camera, lens
from invar.sim.render.context import TextureSlots, gl_context
from invar.sim.render.decimate import decimate_model
from invar.sim.render.occlusion import IdBuffer, describe_geometry, unneeded_geoms
from invar.sim.render.shadows import ShadowFocus
from invar.sim.scene import OPAQUE, OTHER, SKY, Scene

SUPERSAMPLE = 2
# This is the side in pixels. Several lights share its area, since each fills a map of its own.
MAX_SHADOW_MAP = 1024
MAX_EXTRA_GEOMS = 1000  # clutter, tendon segments, cloth and skins
_Flag = mujoco.mjtRndFlag
_GEOM = int(mujoco.mjtObj.mjOBJ_GEOM)
_NO_SHAPE = int(mujoco.mjtGeom.mjGEOM_NONE)


class Renderer:
    """An offscreen renderer of one scene. Call `set_state`, and then `color` or `mask`."""

    def __init__(
        self,
        scene: Scene,
        height: int,
        width: int,
        mesh_tolerance: float = 0.0015,
        supersample: int = SUPERSAMPLE,
    ) -> None:
        self.scene = scene
        self.supersample = supersample
        self.set_size(height, width)
        model = scene.model
        model.vis.global_.offwidth = self._rect.width
        model.vis.global_.offheight = self._rect.height
        model.vis.quality.offsamples = 0
        shadow_map = int(MAX_SHADOW_MAP / max(1, model.light_castshadow.sum()) ** 0.5)
        model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, shadow_map)
        if versions.GEOMS_CHOOSE_SHADOWS:
            # Nothing lies under a floor, and it would only stripe itself with its own shadow.
            model.geom_castshadow[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE] = False
        gl_context().make_current()
        decimated = decimate_model(model, mesh_tolerance)
        self._context = mujoco.MjrContext(decimated, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR  # This one is not rounded.
        self.textures = TextureSlots(model, self._context)
        self._shadows = ShadowFocus(scene, self._context)
        self._options = scene.visibility.option()
        self.mjv_scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nsite + MAX_EXTRA_GEOMS)
        self.translucent: list[mujoco.MjvGeom] = []  # entries of `mjv_scene`
        self.painted_over = np.zeros(len(scene.parts), bool)  # by part: its color will go unused
        self._warp: np.ndarray | None = None
        self._buffers: tuple[object, list[IdBuffer]] = (None, [])  # a view, and its id buffers
        self._entries = self.mjv_scene.geoms  # MuJoCo builds this tuple again on each access.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        gl_context().make_current()
        self._context.free()

    def set_size(self, height: int, width: int) -> None:
        """Change the size of the next shots. It must not exceed the size that was first given."""
        self.height = height
        self.width = width
        self._rect = mujoco.MjrRect(0, 0, width * self.supersample, height * self.supersample)

    def set_state(self, data: mujoco.MjData, viewpoint: camera.Viewpoint) -> camera.CameraParams:
        """Set up the clean view of a state, undoing any appearance. Returns the camera's
        parameters.
        """
        gl_context().make_current()  # The user's program may have made another context current.
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        model = self.scene.model
        mjv_scene = self.mjv_scene
        categories = mujoco.mjtCatBit.mjCAT_STATIC | mujoco.mjtCatBit.mjCAT_DYNAMIC
        mjv_camera = viewpoint.resolve(model)
        # An endless floor is centered under the camera, which would otherwise be the last view's.
        mujoco.mjv_updateCamera(model, data, mjv_camera, mjv_scene)
        mujoco.mjv_updateScene(model, data, self._options, None, mjv_camera, categories, mjv_scene)
        mjv_scene.flags[_Flag.mjRND_REFLECTION] = self.scene.visibility.reflections
        mjv_scene.flags[_Flag.mjRND_SKYBOX] = True
        for gl_camera in mjv_scene.camera:
            gl_camera.frustum_width = 0  # Pixels are square, whatever the sensor's shape.
        self.translucent = []
        self.painted_over[:] = False
        for geom in self._entries[: mjv_scene.ngeom]:
            alpha = geom.rgba[3]
            if alpha == 0:
                geom.type = _NO_SHAPE  # Simulators hide sites this way, but masks would show them.
            elif alpha < OPAQUE:
                self.translucent.append(geom)
        params = camera.describe(mjv_scene, self.height, self.width)
        self._warp = None
        if viewpoint.fisheye and params["projection"] == "pinhole":
            self._use_fisheye(params)
        mount = 0 if viewpoint.orbit else model.cam_bodyid[mjv_camera.fixedcamid]
        is_mounted = bool(model.body_weldid[mount])
        self._shadows.set_view(data, params, (self.height, self.width), is_mounted)
        return params

    def _use_fisheye(self, params: camera.CameraParams) -> None:
        """Widen the frustum to what the fisheye samples, and update `params` to that lens."""
        focal = lens.fisheye_focal(params["focal"], self.height, self.width)
        height = self._rect.height
        width = self._rect.width
        self._warp, pinhole_focal = lens.fisheye_map(self.supersample * focal, height, width)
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
        if versions.GEOMS_CHOOSE_SHADOWS:
            geom.castshadow = True
        geom.texcoord = False
        self.mjv_scene.ngeom += 1
        return geom

    def model_geoms(self) -> Iterable[tuple[int, mujoco.MjvGeom]]:
        """Each visible geom of the model: its id, and its entry in `mjv_scene`."""
        entries = self._entries[: self.mjv_scene.ngeom]
        return ((geom.objid, geom) for geom in entries if geom.objtype == _GEOM)

    def attachments(self) -> Iterable[tuple[int, mujoco.MjvGeom]]:
        """Each entry of a flex, skin, tendon or site in `mjv_scene`, after its mask id."""
        part_of = self.scene.attachment_part
        entries = self._entries[: self.mjv_scene.ngeom] if part_of else ()
        keyed = (((geom.objtype, geom.objid), geom) for geom in entries)
        return ((part_of[key], geom) for key, geom in keyed if key in part_of)

    def color(self) -> np.ndarray:
        """Render the color image, (2H, 2W, 3) uint8. It is quicker after this view's mask."""
        self._shadows.fit(self.mjv_scene)
        geoms = self._entries[: self.mjv_scene.ngeom]
        unneeded = []
        for buffer in self._known_buffers()[-1:]:
            if buffer.geometry == describe_geometry(geoms):
                unneeded = unneeded_geoms(
                    self.scene, self.mjv_scene, geoms, buffer, self.painted_over
                )
        with self.without(unneeded):
            return self._through_lens(self._draw())

    def _draw(self, depth: np.ndarray | None = None) -> np.ndarray:
        """The pixels of `mjv_scene`, bottom row first. `depth` is filled too, if it is given."""
        pixels = np.empty((self._rect.height, self._rect.width, 3), np.uint8)
        mujoco.mjr_render(self._rect, self.mjv_scene, self._context)
        mujoco.mjr_readPixels(pixels, depth, self._rect, self._context)
        return pixels

    def _through_lens(self, pixels: np.ndarray) -> np.ndarray:
        if self._warp is None:
            return pixels[::-1].copy()  # Pillow is slow to read rows that run backwards.
        # The lens is symmetric, so it may be applied while the rows are still upside down.
        return pixels.reshape(-1, *pixels.shape[2:]).take(self._warp[::-1], axis=0)

    def mask(self) -> np.ndarray:
        """Render the mask, (2H, 2W) uint16, of indices into `scene.parts`.

        A robot or an object counts wherever it shows through a translucent geom. A translucent one
        counts wherever only scenery lies behind it.
        """
        return self.over_translucent(self.opaque_mask())

    def opaque_mask(self) -> np.ndarray:
        """Render the mask of what lies behind all translucent geoms."""
        return self._segment(self.translucent)

    def over_translucent(self, opaque_mask: np.ndarray) -> np.ndarray:
        """Turn an `opaque_mask` into a `mask`."""
        is_foreground = self.scene.is_foreground
        panes = [geom for geom in self.translucent if not is_foreground[self._part(geom)]]
        if len(panes) == len(self.translucent):
            return opaque_mask
        return np.where(is_foreground.take(opaque_mask), opaque_mask, self._segment(panes))

    def mask_depth(self) -> np.ndarray:
        """(2H, 2W): the depth in meters, along the optical axis, of the last mask's pixels."""
        buffer = self._buffers[1][-1]
        return self._through_lens(buffer.to_depth(buffer.nearness))

    def transmittance(self) -> np.ndarray:
        """Render the share of the light from behind that passes translucent geoms, in 255ths.

        It whitens those geoms until the next `set_state`, so render the color image first.
        """
        opaque = [geom for geom in self._entries[: self.mjv_scene.ngeom] if geom.rgba[3] >= OPAQUE]
        flags = self.mjv_scene.flags.copy()
        self.mjv_scene.flags[[_Flag.mjRND_SKYBOX.value, _Flag.mjRND_SHADOW.value]] = False
        self.mjv_scene.flags[_Flag.mjRND_REFLECTION] = False
        # Glowing white over black, each geom leaves its own opacity in the picture.
        for geom in self.translucent:
            geom.rgba[:3] = geom.emission = 1
            self.textures.strip(geom)
        with self.without(opaque):
            opacity = self._through_lens(self._draw())[..., 0]
        self.mjv_scene.flags[:] = flags
        return 255 - opacity

    @contextmanager
    def without(self, geoms: Sequence[mujoco.MjvGeom]) -> Iterator[None]:
        """Leave these entries of `mjv_scene` out of what is rendered meanwhile."""
        kinds = [geom.type for geom in geoms]
        for geom in geoms:
            geom.type = _NO_SHAPE
        try:
            yield
        finally:
            for geom, kind in zip(geoms, kinds, strict=True):
                geom.type = kind

    def downsample(self, pixels: np.ndarray) -> np.ndarray:
        """A rendered color image or mask, at the renderer's own height and width."""
        if pixels.ndim == 2:
            return downsample_mask(pixels, self.supersample)
        return downsample_color(pixels, self.supersample)

    def _segment(self, left_out: list[mujoco.MjvGeom]) -> np.ndarray:
        geoms = self._entries[: self.mjv_scene.ngeom]
        with self.without(left_out):
            buffer = self._id_buffer(geoms)
        parts = np.full(len(geoms) + 1, SKY, np.uint16)
        for geom in geoms:
            parts[geom.segid + 1] = self._part(geom)
        parts[0] = SKY
        return parts.take(self._through_lens(buffer.ids))

    def _id_buffer(self, geoms: Sequence[mujoco.MjvGeom]) -> IdBuffer:
        """If this view's first geoms are as they were in its first mask, only the rest is drawn."""
        geometry = describe_geometry(geoms)
        known = self._known_buffers()[:1]
        count = len(known[0].geometry) if known else 0
        if known and known[0].geometry == geometry:
            buffers = known
        elif known and known[0].geometry == geometry[:count]:
            with self.without(geoms[:count]):
                buffers = [known[0], known[0].under(self._draw_ids(geometry))]
        else:
            buffers = [self._draw_ids(geometry)]
        self._buffers = self._view_key(), buffers
        return buffers[-1]

    def _known_buffers(self) -> list[IdBuffer]:
        """The first and the latest id buffer of this view. A flex or a skin moves unnoticed."""
        key, buffers = self._buffers
        is_rigid = not (self.scene.model.nflex or self.scene.model.nskin)
        return buffers if buffers and is_rigid and key == self._view_key() else []

    def _view_key(self) -> tuple[object, ...]:
        view = mujoco.mjv_averageCamera(*self.mjv_scene.camera)
        frustum = (view.frustum_center, view.frustum_bottom, view.frustum_top, view.frustum_near)
        return (self.height, self.width, *view.pos, *view.forward, *view.up, *frustum)

    def _draw_ids(self, geometry: list[tuple[object, ...]]) -> IdBuffer:
        id_flags = [int(_Flag.mjRND_SEGMENT), int(_Flag.mjRND_IDCOLOR)]
        nearness = np.empty((self._rect.height, self._rect.width), np.float32)
        self.mjv_scene.flags[id_flags] = True
        pixels = self._draw(nearness)
        self.mjv_scene.flags[id_flags] = False
        ids = pixels[..., :2].view("<u2")[..., 0].copy()  # Red is the low byte, and green the high.
        return IdBuffer(ids, nearness, geometry, mujoco.mjv_averageCamera(*self.mjv_scene.camera))

    def _part(self, geom: mujoco.MjvGeom) -> int:
        if geom.objtype == _GEOM:
            return int(self.scene.geom_part[geom.objid])
        return self.scene.attachment_part.get((geom.objtype, geom.objid), OTHER)


def downsample_color(pixels: np.ndarray, factor: int = SUPERSAMPLE) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def downsample_mask(mask: np.ndarray, factor: int = SUPERSAMPLE) -> np.ndarray:
    return np.ascontiguousarray(mask[::factor, ::factor])
