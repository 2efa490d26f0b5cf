import io
import json

import h5py
import numpy as np
import pytest
from PIL import Image

from invar import InvarError
from invar.data.real.demonstrations import open_demonstrations
from invar.data.real.recording import open_recording
from tests.data.real.tools import frame, numbers_in

ORANGE = np.full((16, 24, 3), (250, 120, 10), np.uint8)


def write_robomimic(path, episodes=11):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        args = {"env_name": "Lift", "type": 1, "env_kwargs": {"control_freq": 25}}
        data.attrs["env_args"] = json.dumps(args)
        for number in range(episodes):
            group = data.create_group(f"demo_{number}")
            group.attrs["model_file"] = f"<mujoco model='{number}'/>"
            group["actions"] = np.full((2, 7), number)
            for name in ("robot0_gripper_qpos", "robot0_eef_pos", "object"):
                group[f"obs/{name}"] = group[f"next_obs/{name}"] = np.zeros((2, 3))
            group["obs/agentview_image"] = [frame(2 * number), frame(2 * number + 1)]
            group["obs/agentview_depth"] = np.zeros((2, 8, 8, 1), np.float32)
    return path


def jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_a_robomimic_file_gives_its_episodes_in_order(tmp_path):
    demos = open_demonstrations(write_robomimic(tmp_path / "my démos.HDF5"))
    assert (demos.hz, demos.cameras, demos.env_args["env_name"]) == (25, ["agentview"], "Lift")
    assert demos.default_proprioception() == ["obs/robot0_eef_pos", "obs/robot0_gripper_qpos"]
    assert demos.find_column("object", "--flag") == "obs/object"
    assert [demos.read(n, ["actions"])["actions"][0, 0] for n in range(11)] == list(range(11))
    assert demos.model_xml(10) == "<mujoco model='10'/>"
    recording = open_recording(demos.path)
    assert [n for clip in recording.clips_of("agentview") for n in numbers_in(clip)] == [*range(22)]


@pytest.mark.parametrize("storage", ["raw", "planar", "padded", "ragged", "act"])
def test_acts_frames_come_out_as_rgb_however_they_are_stored(tmp_path, storage):
    with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
        file["action"] = np.zeros((1, 14))
        name = "observations/images/top"
        if storage in ("raw", "planar"):
            file[name] = [ORANGE if storage == "raw" else np.moveaxis(ORANGE, 2, 0)]
        elif storage == "ragged":
            file.create_dataset(name, (1,), h5py.vlen_dtype(np.uint8))[0] = jpeg(ORANGE)
        else:  # ACT's recorder gives RGB to an encoder that expects BGR.
            content = jpeg(ORANGE[..., ::-1].copy() if storage == "act" else ORANGE)
            file[name] = [np.pad(content, (0, 99))]
            if storage == "act":
                file["compress_len"] = [[len(content)]]
    (pixels,) = open_demonstrations(tmp_path).clips(0)["top"].read([0])
    np.testing.assert_allclose(pixels, ORANGE, atol=4)


def test_frames_in_opengls_order_are_turned_upright(tmp_path):
    path = write_robomimic(tmp_path / "d.hdf5", 1)
    with h5py.File(path, "a") as file:
        file["data"].attrs["macros_image_convention"] = "opengl"
        file["data/demo_0/obs/agentview_image"][0, 0] = 7
    (pixels,) = open_demonstrations(path).clips(0)["agentview"].read([0])
    assert (pixels[-1] == 7).all()


@pytest.mark.parametrize("kind", ["external", "soft", "virtual", "raw file"])
def test_nothing_outside_the_file_is_read(tmp_path, kind):
    other = write_robomimic(tmp_path / "other.h5", 1)
    path = write_robomimic(tmp_path / "d.hdf5", 2)
    name = "data/demo_1/actions"
    with h5py.File(path, "a") as file:
        del file[name]
        file["door"] = h5py.ExternalLink(other, "data/demo_0")
        if kind == "external":
            file[name] = h5py.ExternalLink(other, "data/demo_0/actions")
        elif kind == "soft":
            file[name] = h5py.SoftLink("/door/actions")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((2, 7), int)
            layout[:] = h5py.VirtualSource(other, "data/demo_0/actions", (2, 7))
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, (2, 7), "u1", external=[(other, 0, 14)])
    with pytest.raises(InvarError, match="is a link to data that is stored elsewhere"):
        open_demonstrations(path).read(1, ["actions"])


def test_damage_and_oversized_arrays_are_named(tmp_path):
    path = write_robomimic(tmp_path / "d.hdf5", 2)
    with h5py.File(path, "a") as file:
        del file["data/demo_1/actions"]
        file.create_dataset("data/demo_1/actions", (10**10, 7), float, chunks=True)
    with pytest.raises(InvarError, match="may have 1000000 steps"):
        open_demonstrations(path).read(1, ["actions"])
    write_robomimic(tmp_path / "second.hdf5", 1)
    with pytest.raises(InvarError, match="Give the path of one file"):
        open_demonstrations(tmp_path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InvarError, match=r"d.hdf5 is damaged"):
        open_demonstrations(path)
