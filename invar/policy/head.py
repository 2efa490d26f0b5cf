"""The policy head that every encoder gets: patches and proprioception in, an action chunk out.

The names of its layers and buffers are the tensor names in saved policies, and cannot change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from einops import einsum, rearrange
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from invar.policy.feature_noise import augment_tokens

HIDDEN_DIM = 512
VALUE_DIM = 16  # of each query's output, beside the two coordinates that it attends to
FOURIER_OCTAVES = 3
GATE_SATURATION = 4  # A patch's gate opens with its variance, up to about this times the mean.
STATISTICS_BATCH = 16  # frames
RIDGE = 0.01
MIN_RELATIVE_STD = 0.05  # of the median column's, so that a nearly still joint is not magnified
MODE_INIT_STD = 0.5  # in units of the linear baseline's error
WTA_RELAXATION = 0.05  # All modes get this share of the loss, so that a losing one still learns.
MODE_LOSS_WEIGHT = 0.2


@dataclass(frozen=True, kw_only=True)
class PolicyHeadConfig:
    """The sizes of a policy head, named as policy.json stores them."""

    cameras: int
    places: int  # patches in a frame, or in the largest if they differ
    dim: int  # of the encoder's features
    proprioception: int
    action: int
    chunk: int
    width: int
    queries: int
    modes: int = 1
    # Each camera's (rows, columns), if they differ. Its patches then come as one row of `places`,
    # padded with their mean.
    grids: Sequence[Sequence[int]] = ()


class CrossAttentionPooling(nn.Module):
    """Cross-attention from queries made of the proprioception to each camera's patch tokens.

    Each query returns a value, and its attention map's expected position (a spatial softmax).
    """

    spread: Tensor  # the features' standard deviation
    usual: Tensor  # (cameras, N, dim): the mean feature at each position
    weight: Tensor  # (cameras, N, 1): a gate, near 0 where the features never varied in training

    def __init__(self, config: PolicyHeadConfig, dropout: float) -> None:
        super().__init__()
        cameras = config.cameras
        width = config.width
        self.grids = config.grids
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("usual", torch.zeros(cameras, config.places, config.dim))
        self.register_buffer("weight", torch.ones(cameras, config.places, 1))
        # A token is the sum of a projected patch, a position embedding and a camera embedding.
        self.patch = nn.Linear(config.dim, width, bias=False)
        self.place = nn.Linear(2 + 4 * FOURIER_OCTAVES, width, bias=False)
        self.camera = nn.Parameter(torch.zeros(cameras, 1, width))
        self.mix = nn.Sequential(nn.GELU(), nn.LayerNorm(width))
        self.query = nn.Linear(config.proprioception, cameras * config.queries * width)
        nn.init.normal_(self.query.bias)
        value_projections = torch.randn(cameras, config.queries, width, VALUE_DIM) / width**0.5
        self.read = nn.Parameter(value_projections)
        self.dropout = nn.Dropout(dropout)
        self.out_features = cameras * config.queries * (VALUE_DIM + 2)

    def fit_statistics(self, patches: Tensor) -> None:
        """`patches` may be fp16 and on the CPU. Only a few frames of them are floats at a time."""

        def batches() -> Iterator[Tensor]:
            for batch in patches.split(STATISTICS_BATCH):
                yield _center_tokens(batch.to(self.usual))

        count = len(patches)
        mean = reduce(torch.add, (tokens.sum(dim=0) for tokens in batches())) / count
        squares = reduce(torch.add, ((tokens - mean).square().sum(dim=0) for tokens in batches()))
        # Every frame's tokens sum to zero, so their mean square is their variance.
        self.spread = (squares / count + mean.square()).mean().sqrt().clamp(min=1e-6)
        self.usual[:] = mean / self.spread
        variance = squares.mean(dim=-1, keepdim=True) / (count - 1) + 1e-12
        gate = variance / (variance + GATE_SATURATION * variance.mean())
        self.weight[:] = gate / gate.max()

    @property
    def varying_share(self) -> float:
        """The share of the features' variance that is between frames, and not between positions."""
        return 1 - float(self.usual.square().mean())

    def forward(self, patches: Tensor, proprioception: Tensor, noise: float) -> Tensor:
        cameras, rows, columns = patches.shape[1:4]
        by_camera = [_patch_positions(*grid) for grid in self.grids or [(rows, columns)]]
        positions = pad_sequence(by_camera, batch_first=True).to(patches.device)  # (C or 1, N, 2)
        tokens = _center_tokens(self.patch(patches)) / self.spread  # (B, C, N, width)
        if noise:
            tokens = augment_tokens(tokens, self.patch, noise)
        # Where nothing varied in training, the head never learned what to ignore. Use the mean.
        tokens = self.patch(self.usual).lerp(tokens, self.weight)
        tokens = self.mix(tokens + (self.place(fourier_features(positions)) + self.camera))
        width = tokens.shape[-1]
        queries = rearrange(self.query(proprioception), "b (c q w) -> b c q w", c=cameras, w=width)
        logits = queries @ tokens.mT / width**0.5  # (B, C, Q, N)
        if self.grids:
            counts = torch.tensor([len(places) for places in by_camera])
            is_padding = torch.arange(rows * columns) >= counts[:, None, None]
            logits = logits.masked_fill(is_padding.to(logits.device), -torch.inf)
        attention = logits.softmax(dim=-1)
        values = einsum(self.dropout(attention @ tokens), self.read, "b c q w, c q w v -> b c q v")
        return torch.cat([values, 2 * attention @ positions], dim=-1).flatten(1)


def _center_tokens(patches: Tensor) -> Tensor:
    """Subtract each frame's mean token, which carries most of an appearance shift."""
    tokens = patches.flatten(2, 3)
    return tokens - tokens.mean(dim=2, keepdim=True)


def _patch_positions(rows: int, columns: int) -> Tensor:
    """(N, 2): the center of each patch, in (-1, 1)."""
    axes = [(2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns)]
    return torch.cartesian_prod(*axes)


def fourier_features(positions: Tensor) -> Tensor:
    """Each position, followed by its sines and cosines at doubling frequencies."""
    octaves = 2 ** torch.arange(FOURIER_OCTAVES).to(positions)
    phases = (positions[..., None] * torch.pi * octaves).flatten(-2)
    return torch.cat([positions, phases.sin(), phases.cos()], dim=-1)


class PolicyHead(nn.Module):
    """Predicts an action chunk as a residual on a linear baseline from the proprioception.

    The baseline is a ridge regression, and does the easy part. The residual comes from an MLP on
    the proprioception and the pooled patches.

    Where demonstrations go round an object by either side, a single prediction falls between them.
    So the head may have several winner-takes-all modes: the nearest learns from each example, and a
    classifier picks the one to execute.
    """

    pose_mean: Tensor  # (P,): the proprioception's mean
    pose_spread: Tensor  # (P,): its standard deviation
    # Saved policies use these three names.
    guess: Tensor  # (P, chunk * A): the linear baseline's weights
    guess_mean: Tensor  # (chunk * A,): its bias
    guess_error: Tensor  # (A,): its error's standard deviation, which is the residual's unit

    def __init__(self, config: PolicyHeadConfig, dropout: float = 0) -> None:
        super().__init__()
        self.config = config
        outputs = config.chunk * config.action
        self.register_buffer("pose_mean", torch.zeros(config.proprioception))
        self.register_buffer("pose_spread", torch.ones(config.proprioception))
        self.register_buffer("guess", torch.zeros(config.proprioception, outputs))
        self.register_buffer("guess_mean", torch.zeros(outputs))
        self.register_buffer("guess_error", torch.ones(config.action))
        self.attention = CrossAttentionPooling(config, dropout) if config.cameras else None
        visual_dim = self.attention.out_features if self.attention else 0
        self.inlet = nn.Linear(visual_dim + config.proprioception, HIDDEN_DIM)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(HIDDEN_DIM),
                nn.Linear(HIDDEN_DIM, HIDDEN_DIM),
                nn.GELU(),
                nn.Dropout(dropout),
                nn.Linear(HIDDEN_DIM, HIDDEN_DIM),
            )
            for _ in range(2)
        )
        self.outlet = nn.Linear(HIDDEN_DIM, config.modes * outputs)
        nn.init.zeros_(self.outlet.weight)
        self.choice = nn.Linear(HIDDEN_DIM, config.modes) if config.modes > 1 else None
        if self.choice:
            nn.init.zeros_(self.choice.weight)
            nn.init.normal_(self.outlet.bias, std=MODE_INIT_STD)

    @torch.no_grad()
    def fit_statistics(
        self, patches: Tensor | None, proprioception: Tensor, chunks: Tensor
    ) -> None:
        """Fit the normalization and the linear baseline. `patches` may be only a sample."""
        self.pose_mean[:] = proprioception.mean(0)
        self.pose_spread[:] = _floored_std(proprioception)
        inputs = self._normalize(proprioception).double()
        targets = chunks.flatten(1).double()
        self.guess_mean[:] = targets.mean(0)
        penalty = RIDGE * len(inputs) * torch.eye(inputs.shape[1]).to(inputs)
        covariance = inputs.T @ inputs + penalty
        self.guess[:] = torch.linalg.solve(covariance, inputs.T @ (targets - targets.mean(0)))
        self.guess_error[:] = _floored_std((chunks - self._baseline(inputs.float())).flatten(0, 1))
        if self.attention and patches is not None:
            self.attention.fit_statistics(patches)

    def forward(self, patches: Tensor | None, proprioception: Tensor) -> Tensor:
        """The likeliest mode's chunk (B, chunk, A), from (B, cameras, h, w, dim) and (B, P)."""
        modes, logits = self._predict_modes(patches, proprioception, 0)
        # `len` would fix the batch size in an ONNX export.
        return modes[torch.arange(modes.shape[0]), logits.argmax(dim=1)]

    def loss(
        self, patches: Tensor | None, proprioception: Tensor, chunks: Tensor, noise: float = 0
    ) -> Tensor:
        """A relaxed winner-takes-all L1 loss, plus the mode classifier's cross-entropy.

            L = (1 - r) min_m e_m + r mean_m e_m + w CE(logits, argmin_m e_m)

        e_m is mode m's mean absolute error in units of the linear baseline's error, r is
        WTA_RELAXATION and w is MODE_LOSS_WEIGHT. `noise` is the feature augmentation's strength.
        """
        modes, logits = self._predict_modes(patches, proprioception, noise)
        errors = ((modes - chunks[:, None]) / self.guess_error).abs().mean(dim=(2, 3))
        winner_errors, winners = errors.min(dim=1)
        mode_loss = nn.functional.cross_entropy(logits, winners)
        action_loss = winner_errors.mean().lerp(errors.mean(), WTA_RELAXATION)
        return action_loss + MODE_LOSS_WEIGHT * mode_loss

    def _predict_modes(
        self, patches: Tensor | None, proprioception: Tensor, noise: float
    ) -> tuple[Tensor, Tensor]:
        """Every mode's action chunk (B, modes, chunk, A), and the modes' logits (B, modes)."""
        normalized = self._normalize(proprioception)
        visual = [self.attention(patches, normalized, noise)] if self.attention else []
        hidden = self.inlet(torch.cat([*visual, normalized], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        residuals = self.outlet(hidden).unflatten(1, (self.config.modes, self.config.chunk, -1))
        logits = self.choice(hidden) if self.choice else torch.zeros_like(hidden[:, :1])
        return self._baseline(normalized)[:, None] + self.guess_error * residuals, logits

    def _normalize(self, proprioception: Tensor) -> Tensor:
        return (proprioception - self.pose_mean) / self.pose_spread

    def _baseline(self, normalized: Tensor) -> Tensor:
        return (normalized @ self.guess + self.guess_mean).unflatten(1, (self.config.chunk, -1))


def _floored_std(columns: Tensor) -> Tensor:
    std = columns.std(dim=0, correction=0)
    median = std[std > 1e-6].median().nan_to_num(1)
    return std.clamp(min=MIN_RELATIVE_STD * median)
