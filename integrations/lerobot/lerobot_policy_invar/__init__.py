"""`lerobot-train --policy.type=invar`. LeRobot finds each part by its module's name."""

from lerobot_policy_invar.configuration_invar import InvarConfig
from lerobot_policy_invar.modeling_invar import InvarPolicy

__all__ = ["InvarConfig", "InvarPolicy"]
