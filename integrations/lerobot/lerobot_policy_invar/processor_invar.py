"""The policy's pre- and post-processors, which are ACT's own."""

from lerobot.policies.act.processor_act import make_act_pre_post_processors

make_invar_pre_post_processors = make_act_pre_post_processors
