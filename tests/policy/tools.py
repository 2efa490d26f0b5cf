import pickle

from invar.config import load
from invar.policy import jobs
from invar.policy.config import DemosConfig, PolicyConfig, RolloutConfig
from invar.policy.episodes import EpisodeResult
from invar.policy.rendering import stack_snapshots
from invar.sim.workers import WorkerPool
from tests.helpers import TINY

ENCODER = "random:test_vit"
SECTIONS = {"demos": DemosConfig, "policy": PolicyConfig, "rollout": RolloutConfig}


def config_of(section, **changes):
    return load(SECTIONS[section], section, str(TINY), changes)


class InProcessPool(WorkerPool):
    """Pickles each job as a real pool does, and runs it here. That saves starting a process."""

    def run(self, jobs):
        return [pickle.loads(pickle.dumps(job))() for job in jobs]

    def run_on(self, jobs):
        return dict(zip(jobs, self.run(jobs.values()), strict=True))


def truncate_episodes(monkeypatch, steps):
    """End an `InProcessPool`'s rollouts after so many steps, since their videos are slow."""
    step = jobs._Episode.step

    def truncating(episode, action):
        result = step(episode, action)
        if result is None and len(episode.states) > steps:
            return EpisodeResult(False, None, *stack_snapshots(episode.states))
        return result

    monkeypatch.setattr(jobs._Episode, "step", truncating)
