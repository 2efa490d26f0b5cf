"""An observation core for robomimic. Import it before you train or load a policy, and set:

observation.encoder.rgb.core_class = "InvarCore"
observation.encoder.rgb.core_kwargs = {"name": "invar-small-v3", "feature_dimension": 64}
"""

from collections.abc import Sequence

from keypoints import KeypointEncoder
from robomimic.models.obs_core import EncoderCore
from torch import Tensor


class InvarCore(EncoderCore):
    """A robomimic encoder core that gives learned keypoints of the frozen encoder's patches.

    robomimic applies a ReLU to a core's output, which would erase half of the raw features.
    """

    def __init__(
        self, input_shape: Sequence[int], name: str = "invar-small-v3", feature_dimension: int = 64
    ) -> None:
        super().__init__(input_shape)
        self.feature_dimension = feature_dimension
        self.vision = KeypointEncoder(name, (0, 1), features=feature_dimension)

    def output_shape(self, input_shape: Sequence[int] | None = None) -> list[int]:
        return [self.feature_dimension]

    def forward(self, frames: Tensor) -> Tensor:
        return self.vision(frames)
