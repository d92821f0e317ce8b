"""Short chains of operators, written in torch as a user would write them.

Each class is the program of the workload whose name it bears; `workloads.py` gives the inputs.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _weight(size: int) -> nn.Parameter:
    """Random, since an exporter may drop the ones and zeros that a norm starts with."""
    return nn.Parameter(1 + 0.1 * torch.randn(size))


class AddLayernorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bias, self.scale, self.shift = _weight(1024), _weight(1024), _weight(1024)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return functional.layer_norm(x + self.bias + residual, (1024,), self.scale, self.shift)


class MaskedSoftmax(nn.Module):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return torch.where(mask, x / 8, -1e9).softmax(-1)


class RmsnormRope(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale = _weight(128)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scale
        return x * cos + torch.cat((-x[..., 64:], x[..., :64]), -1) * sin


class Swiglu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        left, right = x.chunk(2, -1)
        return functional.silu(left) * right


class Adam(nn.Module):
    """The tenth step, with the usual settings."""

    def forward(
        self, parameter: Tensor, gradient: Tensor, first: Tensor, second: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        first = 0.9 * first + 0.1 * gradient
        second = 0.999 * second + 0.001 * gradient * gradient
        step = (first / (1 - 0.9**10)) / ((second / (1 - 0.999**10)).sqrt() + 1e-8)
        return parameter - 1e-3 * step, first, second


class CrossEntropy(nn.Module):
    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        return -x.log_softmax(-1).gather(-1, label[:, None])[:, 0]


class GroupnormSilu(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scale, self.shift = _weight(320), _weight(320)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(functional.group_norm(x, 32, self.scale, self.shift))


class Psum(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.cumsum(-1).cumsum(-1).cumsum(-1)


class Attention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return (q @ k.transpose(-1, -2) / 8).softmax(-1) @ v


class CappedAttention(nn.Module):
    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.transpose(-1, -2) / 8
        return (30 * torch.tanh(scores / 30)).softmax(-1) @ v


class WindowedAttention(nn.Module):
    """Each query sees itself and the 255 keys before it."""

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        position = torch.arange(q.shape[-2])
        distance = position[:, None] - position[None, :]
        visible = (distance >= 0) & (distance < 256)
        scores = q @ k.transpose(-1, -2) / 8
        return torch.where(visible, scores, -torch.inf).softmax(-1) @ v


class DeviationNorm(nn.Module):
    """Centres on the midrange and divides by the mean absolute deviation."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = _weight(1536)

    def forward(self, x: Tensor) -> Tensor:
        centred = x - (x.amax(-1, keepdim=True) + x.amin(-1, keepdim=True)) / 2
        return centred / (centred.abs().mean(-1, keepdim=True) + 1e-5) * self.scale


class Geglu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, -1)
        return value * functional.gelu(gate)


class NearestNeighbor(nn.Module):
    def forward(self, queries: Tensor, points: Tensor) -> Tensor:
        return ((queries[:, None, :] - points[None, :, :]) ** 2).sum(-1).argmin(1)
