import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.functional import resize

from invar.encoder.vit import MEAN, STD
from invar.pretrain.config import CropsConfig, StudentCropsConfig, ViewsConfig
from invar.pretrain.loader.batches import Batch
from invar.pretrain.views import MultiCrop

SIDE = 128


def cut(config, clean, randomized, seed=0, patch_size=8):
    uniforms = torch.rand(
        len(clean), config.num_uniforms, generator=torch.Generator().manual_seed(seed)
    )
    return MultiCrop(config, patch_size)(Batch(clean, randomized, uniforms))


def noise(count):
    generator = torch.Generator().manual_seed(1)
    return torch.randint(0, 256, (count, SIDE, SIDE, 3), dtype=torch.uint8, generator=generator)


def as_bytes(crops):
    return 255 * (crops * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1))


def patches(crops):
    return crops.unfold(-2, 8, 8).unfold(-2, 8, 8).movedim(2, 4).flatten(4).flatten(2, 3)


@given(st.integers(2, 6), st.integers(0, 3), st.integers(0, 999))
def test_an_aligned_patch_is_the_very_patch_that_its_index_names(window, margin, seed):
    student = (StudentCropsConfig(count=3, size=8 * window, aligned=True),)
    config = ViewsConfig(teacher=CropsConfig(count=2, size=8 * (window + margin)), student=student)
    views = cut(config, noise(4), noise(4), seed)
    (windows,) = views.windows
    named = patches(views.teacher)[windows.teacher_crops].take_along_dim(
        windows.patch_index[..., None], 2
    )
    torch.testing.assert_close(patches(views.student[0]), named, atol=2e-3, rtol=0)


def test_windows_take_every_offset():
    config = ViewsConfig(
        teacher=CropsConfig(size=40), student=(StudentCropsConfig(size=16, aligned=True),)
    )
    first = cut(config, noise(200), noise(200)).windows[0].patch_index[0, :, 0]
    assert set(first.tolist()) == {5 * y + x for y in range(4) for x in range(4)}


def test_a_whole_frame_crop_is_torchvisions_resize():
    whole = {"size": 96, "scale": (1, 1)}
    config = ViewsConfig(
        teacher=CropsConfig(**whole), student=(StudentCropsConfig(**whole),), flip=False
    )
    expected = resize(noise(2).permute(0, 3, 1, 2).float(), [96, 96], antialias=False)
    got = as_bytes(cut(config, noise(2), noise(2)).teacher[0])
    torch.testing.assert_close(got, expected, atol=0.02, rtol=0)


def test_crops_cover_the_stated_areas_and_half_are_mirrored():
    ramp = torch.arange(SIDE, dtype=torch.uint8).expand(SIDE, -1)
    frames = torch.stack([ramp, ramp.T, ramp], dim=-1).expand(300, -1, -1, -1)
    student = (StudentCropsConfig(size=32, scale=(0.05, 0.32)),)
    views = cut(ViewsConfig(teacher=CropsConfig(size=32), student=student), frames, frames)
    for crops, (least, most) in ((views.teacher, (0.32, 1)), (views.student[0], (0.05, 0.32))):
        corners = as_bytes(crops[0])
        width, height, _ = ((corners[..., -1, -1] - corners[..., 0, 0]) * 32 / 31 / SIDE).T
        area = width.abs() * height
        assert least - 0.005 < area.min() < least + 0.03
        assert most - 0.03 < area.max() < most + 0.005
        assert 0.4 < (width < 0).float().mean() < 0.6


def test_each_network_gets_crops_of_its_own_frame():
    black = torch.zeros(4, 16, 16, 3, dtype=torch.uint8)
    student = StudentCropsConfig(size=16), StudentCropsConfig(size=16, clean=True)
    views = cut(ViewsConfig(teacher=CropsConfig(size=16), student=student), black, black + 255)
    assert as_bytes(views.teacher).max() < 0.01
    assert as_bytes(views.student[1]).max() < 0.01
    assert as_bytes(views.student[0]).min() > 254.9
