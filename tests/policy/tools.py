from invar.config import load
from invar.policy.config import DemosConfig, PolicyConfig, RolloutConfig
from tests.helpers import TINY

ENCODER = "random:test_vit"
SECTIONS = {"demos": DemosConfig, "policy": PolicyConfig, "rollout": RolloutConfig}


def settings_of(section, **changes):
    return load(SECTIONS[section], section, str(TINY), changes)
