"""A user's folders of photographs and meshes, and decimation."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from invar import InvarError
from invar._utils import images
from invar.sim import mjcf
from invar.sim.asset_folder import AssetFolder, _divide
from invar.sim.objects import meshes
from invar.sim.randomization import photos
from invar.sim.randomization.factor import CameraShot
from invar.sim.render import decimate
from invar.sim.render.camera import Viewpoint
from invar.sim.render.renderer import Renderer
from tests.helpers import WEDGE, real_data


@given(
    st.sets(st.from_regex(r"[a-h]{1,2}_?[0-9]{1,2}\.jpg", fullmatch=True), min_size=3, max_size=40)
)
@pytest.mark.slow
def test_every_file_is_in_one_split_and_no_split_is_empty(names):
    splits = _divide(sorted(names))
    assert sorted(name for split in splits.values() for name in split) == sorted(names)
    assert all(splits.values())


def test_files_that_share_a_name_are_held_back_by_folder():
    splits = _divide([f"{folder}/model_{n}.obj" for folder in "abcdefghij" for n in (1, 2)])
    assert [len({name[0] for name in names}) for names in splits.values()] == [1, 1, 8]


def test_the_hash_of_a_folder_follows_its_contents(tmp_path):
    hashes = set()
    for content in ("one", "two"):
        for name in "abc":
            (tmp_path / f"{name}.obj").write_text(content)
        hashes.add(AssetFolder(str(tmp_path), meshes.SUFFIXES, "meshes").hash)
    assert len(hashes) == 2


def test_a_sliver_of_a_mesh_is_refused(tmp_path):
    (path := tmp_path / "foil.obj").write_text(WEDGE.replace("0 0 20", "0 0 0.01"))
    with pytest.raises(InvarError, match=r"foil\.obj"):
        meshes.read_mesh(path)


def test_real_textures_are_held_back_by_family():
    library = AssetFolder(
        str(real_data("INVAR_TEST_DATA", "textures-cc0")), images.SUFFIXES, "textures"
    )
    assert len(library.names) == 709
    for family in ("wood_", "fabric_", "Bricks"):
        holders = [
            split
            for split, names in library.splits.items()
            if any(f"/{family}" in n for n in names)
        ]
        assert len(holders) == 1


@pytest.mark.parametrize(
    ("name", "mode", "value"),
    [
        ("grey é.JPG", "L", 90),
        ("a.png", "RGBA", (90, 90, 90, 255)),
        ("a.png", "I;16", 90 * 257),
        ("a.webp", "RGB", (90,) * 3),
        ("a.TIF", "RGB", (90,) * 3),
    ],
)
def test_a_photo_as_people_save_it_reads_as_rgb(tmp_path, name, mode, value):
    Image.new(mode, (50, 30), value).save(tmp_path / name)
    for tile in (False, True):
        pixels = photos.crop_photo(tmp_path / name, 1, 64, tile)
        assert pixels.shape == (64, 64, 3)
        assert np.abs(pixels.astype(int) - 90).max() <= 2


def test_bad_folders_and_files_are_named(tmp_path):
    with pytest.raises(InvarError, match="not a folder"):
        AssetFolder(str(tmp_path / "none"), images.SUFFIXES, "textures")
    for name in ("a.jpg", "._b.jpg", "c.obj"):
        (tmp_path / name).write_text("not what it says")
    with pytest.raises(InvarError, match="holds 1 files"):
        AssetFolder(str(tmp_path), images.SUFFIXES, "textures")
    with pytest.raises(InvarError, match=r"a\.jpg cannot be used"):
        photos.read_photo(tmp_path / "a.jpg")
    with pytest.raises(InvarError, match=r"cannot use .*c\.obj"):
        meshes.read_mesh(tmp_path / "c.obj")


def test_a_mesh_in_any_unit_stands_on_the_table_as_it_was_made(tmp_path):
    (path := tmp_path / "my wedgé.OBJ").write_bytes(WEDGE.replace("\n", "\r\n").encode())
    vertices, _ = meshes.read_mesh(path)
    assert vertices.min(axis=0) == pytest.approx((-5, -2.5, 0), abs=1e-4)
    assert vertices.max(axis=0) == pytest.approx((5, 2.5, 2.5), abs=1e-4)


def test_a_decimated_sphere_stays_within_its_tolerance():
    spec = mujoco.MjSpec()
    spec.add_mesh(name="ball", scale=(0.1, 0.1, 0.1)).make_sphere(subdivision=4)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="ball")
    model = spec.compile()
    vertices, faces = decimate.simplify((model.mesh_vert, model.mesh_face), 0.001)
    assert len(faces) < model.nmeshface / 4
    radii = np.linalg.norm(np.concatenate([vertices, vertices[faces].mean(axis=1)]), axis=1)
    assert np.abs(radii - 0.1).max() < 0.002


@pytest.mark.slow
def test_decimated_aloha_has_a_tenth_of_the_faces_and_the_same_outline(tmp_path, monkeypatch):
    monkeypatch.setenv("INVAR_CACHE", str(tmp_path / "invar"))
    scene = mjcf.load_scene(real_data("MENAGERIE_ROOT", "aloha/scene.xml"))
    vertices = scene.model.mesh_vert.copy()
    first = decimate.decimate_model(scene.model, 0.001)
    assert first.mesh_facenum.sum() < scene.model.mesh_facenum.sum() / 10
    np.testing.assert_array_equal(scene.model.mesh_vert, vertices)  # physics keeps the original

    next((tmp_path / "invar/meshes").iterdir()).write_bytes(b"PK\x03\x04 damaged")
    np.testing.assert_array_equal(
        decimate.decimate_model(scene.model, 0.001).mesh_vert, first.mesh_vert
    )

    data = mjcf.rest_state(scene.model)
    outlines = []
    mujoco.mj_forward(scene.model, data)
    for tolerance in (0, 0.001):
        with Renderer(scene, 128, 128, tolerance) as renderer:
            outlines.append(CameraShot(renderer, data, Viewpoint("wrist_cam_left")).foreground)
    assert np.logical_and(*outlines).sum() / np.logical_or(*outlines).sum() > 0.96
