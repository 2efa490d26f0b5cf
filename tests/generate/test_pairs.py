"""The label check, the mix, and rendering a sample again, all in this process."""

from collections import Counter

import av
import numpy as np
import pytest

from invar.config import load
from invar.generate import RenderConfig, rerender
from invar.generate.pairs import make_samples
from invar.generate.plan import ShardPlan, plan_shards, share_of_job
from invar.generate.rerender import rerender_sample
from invar.generate.setup import RenderSetup
from invar.sim import randomization
from invar.sim.randomization.factor import Factor
from tests.helpers import TINY, WEDGE, real_data, run_cli

PLAN = ShardPlan("train", 0, 0, count=8, pairs_per_episode=4)


def config(**overrides):
    return load(RenderConfig, "render", str(TINY), overrides)


def samples(setup, plan=PLAN):
    rejected = Counter()
    return list(make_samples(setup, plan, rejected)), rejected


class Faulty(Factor):
    """Spoils half of the views."""

    def sample(self, rng, split, earlier):
        return {"spoil": bool(rng.random() < 0.5)}


class Nudge(Faulty):
    def apply_to_scene(self, shot, params):
        objects = shot.renderer.scene.geoms("object")
        for id_, geom in shot.renderer.model_geoms():
            geom.pos[0] += 0.004 * (params["spoil"] and id_ in objects)


class Cover(Faulty):
    def apply_to_scene(self, shot, params):
        if params["spoil"]:
            shot.renderer.add(6, np.full(3, 0.05), shot.data.site("tool").xpos, np.eye(3).ravel())


class Blackout(Faulty):
    def apply_to_image(self, image, params):
        return image * (not params["spoil"])


class Glare(Faulty):
    def apply_to_image(self, image, params):
        return np.full_like(image, 255) if params["spoil"] else image


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(Nudge, "misaligned"), (Cover, "misaligned"), (Blackout, "black"), (Glare, "blown out")],
)
@pytest.mark.slow
def test_the_label_check_rejects_and_counts_what_a_faulty_factor_spoils(monkeypatch, fault, reason):
    monkeypatch.setitem(randomization.FACTORS, "fault", fault)
    written, rejected = samples(RenderSetup(config(cameras="[overhead]")))
    assert not any(sample.record["appearance"][0]["fault"]["spoil"] for sample in written)
    assert list(rejected) == [reason]


def test_sound_pairs_pass_the_label_check():
    assert not samples(RenderSetup(config(fisheye_share=0.5, draws=2)))[1]


@pytest.mark.slow
def test_states_and_clean_views_are_bit_identical_across_appearance_seeds(monkeypatch):
    first, _ = samples(RenderSetup(config()))
    usual = ShardPlan.rng

    def reseeded(plan, seed, stream, *place):
        return usual(plan, seed + (stream == "appearance"), stream, *place)

    monkeypatch.setattr(ShardPlan, "rng", reseeded)
    for one, other in zip(first, samples(RenderSetup(config()))[0], strict=True):
        assert one.record | {"appearance": 0} == other.record | {"appearance": 0}
        assert [
            one.files[name] == other.files[name] for name in ("clean.jpg", "seg.png", "rand0.jpg")
        ] == [True, True, False]


def test_the_mix_follows_its_weights():
    mix = "[{robot: aloha, tasks: [play, handover], weight: 3}, {robot: builtin}]"
    source = RenderSetup(config(mix=mix)).source
    rng = np.random.default_rng(0)
    origins = [source.choose(rng, "train", number) for number in range(4000)]
    shares = {k: n / 4000 for k, n in Counter((o.robot, o.task) for o in origins).items()}
    expected = {("aloha", "play"): 0.375, ("aloha", "handover"): 0.375, ("builtin", "play"): 0.25}
    assert shares == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("jobs", [1, 2, 5, 9])
def test_jobs_share_out_every_shard_once(jobs):
    plans = plan_shards(config())
    shares = [share_of_job(plans, config(job=job, jobs=jobs)) for job in range(jobs)]
    assert [plan for share in shares for plan in share] == plans
    assert sum(plan.count for plan in plans) == 48


@pytest.mark.slow
def test_a_sample_with_everything_in_it_is_rendered_again_byte_for_byte(tmp_path):
    for name in ("wedge", "ramp", "chock"):
        (tmp_path / f"{name}.obj").write_text(WEDGE)
    everything = config(
        mix="[{robot: allegro}]",
        meshes=str(tmp_path),
        textures=str(real_data("INVAR_TEST_DATA", "textures-cc0")),
        backgrounds=str(real_data("INVAR_TEST_DATA", "backgrounds-cc0")),
        cameras="[orbit, 'wrist*']",
        fisheye_share=0.5,
        draws=2,
    )
    real_data("MENAGERIE_ROOT", "wonik_allegro")
    written, _ = samples(RenderSetup(everything))
    records = "".join(sample.files["json"].decode() for sample in written)
    for expected in (
        '"from":"textures"',
        '"from":"backgrounds"',
        '"projection":"fisheye"',
        '"name":"orbit"',
    ):
        assert expected in records
    assert sum(f'"{name}_' in records for name in ("wedge", "ramp", "chock")) == 1
    fresh = RenderSetup(everything)
    assert [rerender_sample(fresh, sample) for sample in reversed(written)] == written[::-1]


@pytest.mark.slow
def test_inspect_reports_films_and_redraws(tmp_path, corpus, monkeypatch):
    video = tmp_path / "an épisode.mp4"
    later = (sample for sample in corpus.samples("val", 99) if sample.record["step"] > 5)
    sample = min(later, key=lambda sample: sample.record["step"])
    monkeypatch.setattr(rerender, "MAX_VIDEO_FRAMES", sample.record["step"] + 20)
    flags = "--video", video, "--key", sample.key, "--redraw", 2, "--sheet", tmp_path / "sheet.jpg"
    output = run_cli("inspect", corpus.folder, *flags)
    for expected in ("builtin 48", "core-hours", "kB a pair", "passed the label check", "6 of 6"):
        assert expected in output
    with av.open(str(video)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    pair = np.hstack([sample.clean(), sample.randomized()]).astype(int)
    errors = [np.abs(frame - pair).mean() for frame in frames]
    assert errors[sample.record["step"]] < 8
    assert errors[sample.record["step"]] < 0.9 * max(errors)
