"""The one head that every encoder gets: patches and proprioception in, a chunk of actions out."""

from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from invar.policy.feature_noise import disturbed

HIDDEN = 512
CONTENT = 16  # numbers that an attention map reads from its patches, beside where they are
OCTAVES = 3
QUIET = 4  # times the mean variance: a place's weight grows with its variance up to about there
RIDGE = 0.01
LEAST_SPREAD = 0.05  # of the median column's, so that a joint that hardly moves is not magnified
MODES_APART = 0.5  # at the start, in units of the linear guess's error
SHARED = 0.05  # of the loss goes to every mode alike, so that one that never wins is not lost
CHOICE_WEIGHT = 0.2


@dataclass(frozen=True, kw_only=True)
class PolicyHeadConfig:
    cameras: int
    places: int  # patches in a frame
    dim: int  # the encoder's
    proprioception: int
    action: int
    chunk: int
    width: int
    queries: int
    modes: int = 1


class Attention(nn.Module):
    """Queries from the robot's pose look over each camera's patches, and report what and where."""

    spread: Tensor
    usual: Tensor
    weight: Tensor

    def __init__(self, shape: PolicyHeadConfig, dropout: float) -> None:
        super().__init__()
        cameras, width, queries = shape.cameras, shape.width, shape.queries
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("usual", torch.zeros(cameras, shape.places, shape.dim))
        self.register_buffer("weight", torch.ones(cameras, shape.places, 1))
        self.patch = nn.Linear(shape.dim, width, bias=False)
        self.place = nn.Linear(2 + 4 * OCTAVES, width, bias=False)
        self.camera = nn.Parameter(torch.zeros(cameras, 1, width))
        self.mix = nn.Sequential(nn.GELU(), nn.LayerNorm(width))
        self.query = nn.Linear(shape.proprioception, cameras * queries * width)
        nn.init.normal_(self.query.bias)
        self.read = nn.Parameter(torch.randn(cameras, queries, width, CONTENT) / width**0.5)
        self.dropout = nn.Dropout(dropout)
        self.size = cameras * queries * (CONTENT + 2)

    def fit_scales(self, patches: Tensor) -> None:
        tokens = _less_mean_patch(patches)
        self.spread = tokens.std().clamp(min=1e-6)
        self.usual[:] = tokens.mean(dim=0) / self.spread
        variance = tokens.var(dim=0).mean(dim=-1, keepdim=True) + 1e-12
        weight = variance / (variance + QUIET * variance.mean())
        self.weight[:] = weight / weight.max()

    def forward(self, patches: Tensor, proprioception: Tensor, disturbance: float) -> Tensor:
        cameras, rows, columns = patches.shape[1:4]
        where = _grid(rows, columns).to(patches.device)  # (N, 2)
        tokens = _less_mean_patch(self.patch(patches)) / self.spread  # (B, C, N, width)
        if disturbance:
            tokens = disturbed(tokens, self.patch, disturbance)
        # Where nothing happened in training, the head has learned nothing about what to ignore.
        tokens = self.patch(self.usual).lerp(tokens, self.weight)
        tokens = self.mix(tokens + (self.place(_waves(where)) + self.camera))
        width = tokens.shape[-1]
        queries = rearrange(self.query(proprioception), "b (c q w) -> b c q w", c=cameras, w=width)
        weights = (queries @ tokens.mT / width**0.5).softmax(dim=-1)  # (B, C, Q, N)
        content = einsum(self.dropout(weights @ tokens), self.read, "b c q w, c q w v -> b c q v")
        return torch.cat([content, 2 * weights @ where], dim=-1).flatten(1)


def _less_mean_patch(patches: Tensor) -> Tensor:
    """A change of appearance moves that most."""
    tokens = patches.flatten(2, 3)
    return tokens - tokens.mean(dim=2, keepdim=True)


def _grid(rows: int, columns: int) -> Tensor:
    along = [(2 * torch.arange(count) + 1) / count - 1 for count in (rows, columns)]
    return torch.cartesian_prod(*along)


def _waves(where: Tensor) -> Tensor:
    phases = (where[..., None] * torch.pi * 2 ** torch.arange(OCTAVES).to(where)).flatten(1)
    return torch.cat([where, phases.sin(), phases.cos()], dim=1)


class PolicyHead(nn.Module):
    """It corrects a linear guess from the robot's pose, which does the easy part.

    Where demonstrations go round an object by either side, one chunk would go between them. So
    there may be several modes: the nearest learns from each example, and the likeliest is played.
    """

    pose_mean: Tensor
    pose_spread: Tensor
    guess: Tensor
    guess_mean: Tensor
    guess_error: Tensor

    def __init__(self, shape: PolicyHeadConfig, dropout: float = 0) -> None:
        super().__init__()
        self.shape, outputs = shape, shape.chunk * shape.action
        self.register_buffer("pose_mean", torch.zeros(shape.proprioception))
        self.register_buffer("pose_spread", torch.ones(shape.proprioception))
        self.register_buffer("guess", torch.zeros(shape.proprioception, outputs))
        self.register_buffer("guess_mean", torch.zeros(outputs))
        self.register_buffer("guess_error", torch.ones(shape.action))
        self.attention = Attention(shape, dropout) if shape.cameras else None
        seen = self.attention.size if self.attention else 0
        self.inlet = nn.Linear(seen + shape.proprioception, HIDDEN)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(HIDDEN),
                nn.Linear(HIDDEN, HIDDEN),
                nn.GELU(),
                nn.Dropout(dropout),
                nn.Linear(HIDDEN, HIDDEN),
            )
            for _ in range(2)
        )
        self.outlet = nn.Linear(HIDDEN, shape.modes * outputs)
        nn.init.zeros_(self.outlet.weight)
        self.choice = nn.Linear(HIDDEN, shape.modes) if shape.modes > 1 else None
        if self.choice:
            nn.init.zeros_(self.choice.weight)
            nn.init.normal_(self.outlet.bias, std=MODES_APART)

    @torch.no_grad()
    def fit_scales(self, patches: Tensor | None, proprioception: Tensor, chunks: Tensor) -> None:
        """From a sample of the training frames' patches, and all of their poses and actions."""
        self.pose_mean[:], self.pose_spread[:] = proprioception.mean(0), _spread(proprioception)
        pose, wanted = self._pose(proprioception).double(), chunks.flatten(1).double()
        self.guess_mean[:] = wanted.mean(0)
        penalty = RIDGE * len(pose) * torch.eye(pose.shape[1]).to(pose)
        self.guess[:] = torch.linalg.solve(
            pose.T @ pose + penalty, pose.T @ (wanted - wanted.mean(0))
        )
        self.guess_error[:] = _spread((chunks - self._guess(pose.float())).flatten(0, 1))
        if self.attention and patches is not None:
            self.attention.fit_scales(patches)

    def forward(self, patches: Tensor | None, proprioception: Tensor) -> Tensor:
        """(B, cameras, h, w, dim) and (B, P) to (B, chunk, A)."""
        modes, logits = self._modes(patches, proprioception, 0)
        return modes[torch.arange(len(modes)), logits.argmax(dim=1)]

    def loss(
        self, patches: Tensor | None, proprioception: Tensor, chunks: Tensor, disturbance: float = 0
    ) -> Tensor:
        """L1, in units of the linear guess's error, and the cross-entropy of the choice of mode."""
        modes, logits = self._modes(patches, proprioception, disturbance)
        errors = ((modes - chunks[:, None]) / self.guess_error).abs().mean(dim=(2, 3))
        least, nearest = errors.min(dim=1)
        choosing = nn.functional.cross_entropy(logits, nearest)
        return least.mean().lerp(errors.mean(), SHARED) + CHOICE_WEIGHT * choosing

    def _modes(
        self, patches: Tensor | None, proprioception: Tensor, disturbance: float
    ) -> tuple[Tensor, Tensor]:
        """Their chunks (B, modes, chunk, A), and their logits (B, modes)."""
        pose = self._pose(proprioception)
        seen = [self.attention(patches, pose, disturbance)] if self.attention else []
        hidden = self.inlet(torch.cat([*seen, pose], dim=1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        corrections = self.outlet(hidden).unflatten(1, (self.shape.modes, self.shape.chunk, -1))
        logits = self.choice(hidden) if self.choice else hidden.new_zeros(len(hidden), 1)
        return self._guess(pose)[:, None] + self.guess_error * corrections, logits

    def _pose(self, proprioception: Tensor) -> Tensor:
        return (proprioception - self.pose_mean) / self.pose_spread

    def _guess(self, pose: Tensor) -> Tensor:
        return (pose @ self.guess + self.guess_mean).unflatten(1, (self.shape.chunk, -1))


def _spread(columns: Tensor) -> Tensor:
    spread = columns.std(dim=0, correction=0)
    usual = spread[spread > 1e-6].median().nan_to_num(1)
    return spread.clamp(min=LEAST_SPREAD * usual)
