"""Fine-tuning a ViT so that a randomized view gives the features of the clean one.

Start with method.py, which is the method. launch.py sets a run up, and loop.py drives it.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from invar.pretrain.config import PretrainConfig
    from invar.pretrain.export import export
    from invar.pretrain.launch import pretrain
else:

    def __getattr__(name: str) -> object:
        """Import these on first use, so that `invar pretrain --help` does not load accelerate."""
        if name not in __all__:
            raise AttributeError(name)
        global PretrainConfig, export, pretrain
        from invar.pretrain.config import PretrainConfig

        if name != "PretrainConfig":
            from invar.pretrain.export import export
            from invar.pretrain.launch import pretrain
        return globals()[name]


__all__ = ["PretrainConfig", "export", "pretrain"]
