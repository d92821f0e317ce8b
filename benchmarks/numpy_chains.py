"""The chains of `chains.py`, written in NumPy as a user would write them.

Each takes the array module first, so that JAX runs the same text, and then its weights.
"""


def add_layernorm(np, x, residual, *, bias, scale, shift):
    x = x + bias + residual
    deviation = x - x.mean(-1, keepdims=True)
    return deviation / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + shift


def _softmax(np, x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def masked_softmax(np, x, mask):
    return _softmax(np, np.where(mask, x / 8, -1e9))


def rmsnorm_rope(np, x, cos, sin, *, scale):
    x = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * scale
    return x * cos + np.concatenate((-x[..., 64:], x[..., :64]), -1) * sin


def _silu(np, x):
    return x / (1 + np.exp(-x))


def swiglu(np, x):
    left, right = np.split(x, 2, -1)
    return _silu(np, left) * right


def adam(np, parameter, gradient, first, second):
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * gradient * gradient
    step = (first / (1 - 0.9**10)) / (np.sqrt(second / (1 - 0.999**10)) + 1e-8)
    return parameter - 1e-3 * step, first, second


def cross_entropy(np, x, label):
    shifted = x - x.max(-1, keepdims=True)
    chosen = np.take_along_axis(shifted, label[:, None], -1)[:, 0]
    return np.log(np.exp(shifted).sum(-1)) - chosen


def groupnorm_silu(np, x, *, scale, shift):
    groups = x.reshape(x.shape[0], 32, -1)
    deviation = groups - groups.mean(-1, keepdims=True)
    normal = (deviation / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    return _silu(np, normal * scale[:, None, None] + shift[:, None, None])


def psum(np, x):
    return np.cumsum(np.cumsum(np.cumsum(x, 1), 1), 1)


def attention(np, q, k, v):
    return _softmax(np, q @ k.mT / 8) @ v


def nearest_neighbor(np, queries, points):
    return ((queries[:, None, :] - points[None, :, :]) ** 2).sum(-1).argmin(1)
