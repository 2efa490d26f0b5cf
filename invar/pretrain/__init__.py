"""Fine-tuning a ViT so that a randomized view gives the features of the clean one."""

from invar.pretrain.config import PretrainConfig
from invar.pretrain.export import export
from invar.pretrain.launch import pretrain

__all__ = ["PretrainConfig", "export", "pretrain"]
