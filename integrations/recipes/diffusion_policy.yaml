# For diffusion_policy: this replaces `policy.obs_encoder` in a `*_image_workspace` config.
_target_: diffusion_policy.model.vision.multi_image_obs_encoder.MultiImageObsEncoder
shape_meta: ${shape_meta}
rgb_model:
  _target_: keypoints.KeypointEncoder
  name: invar-small-v3
  input_range: [-1, 1]  # its datasets' normalizer has already moved frames there
share_rgb_model: true
imagenet_norm: false  # the encoder does that itself
use_group_norm: false
