"""Three probes on frozen patch features: a keypoint, a foreground mask, and a policy head."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from invar.encoder.acceleration import autocast
from invar.metrics.classification import fit_logistic
from invar.metrics.matching import patch_centers
from invar.policy.head import PolicyHead, PolicyHeadConfig

HEAT_MAP_SIGMA = 1.0  # patches
KEYPOINT_RIDGE = 30  # Times the mean variance. The backbone does best on real frames with it.
MASK_PENALTY = 0.01  # on the squared weights
MASK_PATCHES = 8192  # The mask probe is fitted on this many.

# The head is `invar policy train`'s, with its default width, rate and regularization.
HEAD_WIDTH = 128
HEAD_QUERIES = 8
HEAD_LR = 1e-3
HEAD_WEIGHT_DECAY = 0.05
HEAD_DROPOUT = 0.1
HEAD_DISTURBANCE = 0.5
HEAD_BATCH_SIZE = 16
HEAD_EPOCHS = 60
HEAD_WARMUP_STEPS = 20
HEAD_EMA_SHARE = 0.1  # The EMA of the weights spans this share of the steps so far.

Predictor = Callable[[Tensor], Tensor]  # A fitted probe, which takes (N, h, w, D) patches.


def in_view(keypoints: Tensor) -> Tensor:
    """Which of (..., 2) keypoints, given as shares of the frame, lie inside it."""
    return ((keypoints >= 0) & (keypoints <= 1)).all(dim=-1)


def fit_keypoint_probe(patches: Tensor, keypoints: Tensor) -> Predictor:
    """Ridge regression from each patch to a Gaussian heat map of each tool.

    The probe gives each heat map's peak, (N, K, 2), as shares of the frame.
    """
    rows, columns, dim = patches.shape[1:]
    centers = patch_centers(rows, columns).to(patches.device)
    offsets = (centers - keypoints[:, :, None]) * centers.new_tensor([columns, rows])
    heat_maps = (-offsets.square().sum(dim=-1) / (2 * HEAT_MAP_SIGMA**2)).exp().nan_to_num()
    features = patches.flatten(0, 2)
    features = features - features.mean(dim=0)
    covariance = features.T @ features
    ridge = KEYPOINT_RIDGE * covariance.diagonal().mean().clamp(min=1e-12)
    weights = torch.linalg.solve(
        covariance + ridge * torch.eye(dim, device=patches.device),
        features.T @ heat_maps.mT.flatten(0, 1),
    )
    return lambda queries: centers[(queries.flatten(1, 2) @ weights).argmax(dim=1)]


def fit_mask_probe(patches: Tensor, foreground: Tensor) -> Predictor:
    """Logistic regression on each patch. The probe gives (N, h, w) bool."""
    order = torch.randperm(foreground.numel(), generator=torch.Generator().manual_seed(0))
    chosen = order[:MASK_PATCHES].to(patches.device)
    labels = foreground.flatten()[chosen].long()
    logits = fit_logistic(patches.flatten(0, 2)[chosen], labels, 2, MASK_PENALTY)
    return lambda features: logits(features).argmax(dim=-1) == 1


def fit_policy_head(patches: Tensor, positions: Tensor, seed: int, clean_count: int) -> Predictor:
    """Regress the tools' positions, (N, K, 3), with no proprioception.

    The first `clean_count` frames are clean. As in `invar policy train`, they set the scales.
    """
    with torch.random.fork_rng([]):  # Training is on the CPU, so only its RNG is forked.
        torch.default_generator.manual_seed(seed)
        head = _train_head(patches[:, None], positions.flatten(1)[:, None], clean_count)

    @torch.no_grad()
    def predict(features: Tensor) -> Tensor:
        no_proprioception = features.new_zeros(len(features), 1)
        return head(features[:, None], no_proprioception).view(len(features), -1, 3)

    return predict


def _train_head(patches: Tensor, targets: Tensor, clean_count: int) -> PolicyHead:
    count, _, rows, columns, dim = patches.shape
    config = PolicyHeadConfig(
        cameras=1,
        places=rows * columns,
        dim=dim,
        proprioception=1,
        action=targets.shape[-1],
        chunk=1,
        width=HEAD_WIDTH,
        queries=HEAD_QUERIES,
    )
    no_state = patches.new_zeros(count, 1)
    head = PolicyHead(config, HEAD_DROPOUT).to(patches.device)
    head.fit_statistics(patches[:clean_count], no_state, targets)
    ema = copy.deepcopy(head).eval().requires_grad_(False)
    optimizer = torch.optim.AdamW(
        head.parameters(), HEAD_LR, (0.9, 0.99), weight_decay=HEAD_WEIGHT_DECAY, fused=True
    )
    # An epoch shows each pose once, in one of its views, so domain randomization gets more of them.
    epochs = HEAD_EPOCHS if count == clean_count else 2 * HEAD_EPOCHS
    for step in range(1, epochs * clean_count // HEAD_BATCH_SIZE + 1):
        optimizer.param_groups[0]["lr"] = HEAD_LR * min(1, step / HEAD_WARMUP_STEPS)
        batch = torch.randperm(count)[:HEAD_BATCH_SIZE]
        with autocast(patches.device, bf16=False):
            loss = head.loss(patches[batch], no_state[batch], targets[batch], HEAD_DISTURBANCE)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.step()
        with torch.no_grad():
            for average, weight in zip(ema.parameters(), head.parameters(), strict=True):
                average.lerp_(weight, min(1, 1 / (HEAD_EMA_SHARE * step)))
    return ema
