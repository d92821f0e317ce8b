"""NumPy expressions over x [a, b, c], y [b, c], v [c], an int array i [4] and a mask m [b, c]."""

import numpy as np

TABLE = np.arange(12.0, dtype=np.float32).reshape(3, 4)

EXPRESSIONS = """
x * 2 + y / 3 - v
(x > 0) & m | (y <= 0.5)
x ** 2, abs(x) ** 0.5, x ** -1, 2 ** x, abs(x) ** y, m ** 2, i ** 3
x // y, x % y, divmod(i, -2), i // 2, i / 2, -7 // (i + 5), i % 0
np.where(m, x, 0), np.where(m, 1, 2.5), np.where(y, i[0], v)
np.clip(x, -0.5, v), x.clip(min=0), np.clip(i, None, 0.5), np.clip(i.astype(np.uint8), -1, 300)
np.round(x, 1), i.round(), np.round(i * 17, -1), np.nan_to_num(np.log(x)), np.isclose(x, y, atol=1)
np.add.outer(v, i), np.add.reduce(x), np.maximum.accumulate(x, axis=1), np.logical_or.reduce(m)
np.add(x, y, dtype=np.float64), np.multiply(i, 2.5, dtype=np.float32)
x.sum(), x.sum(1), np.sum(x, axis=(0, -1), keepdims=True), m.sum(0), m.sum(dtype=bool), v.prod()
x.max(), x.min(-1), np.amax(x, 0, initial=1), x.sum(where=m), x.max(1, where=m, initial=-9)
m.any(), m.all(1), np.count_nonzero(m, 0), np.ptp(x, 1), np.any(x, axis=(0, 1))
x.mean(), x.mean(0, keepdims=True), i.mean(), m.mean(1), x.mean(dtype=np.float64)
x.var(), x.std(-1, ddof=1), np.var(i), np.std(x, (0, 1), keepdims=True), x.var(0, where=m)
np.nansum(np.log(x), 0), np.nanmean(np.log(x), 0), np.nanmax(np.log(x), 0), np.nanstd(np.log(x))
x.argmax(), x.argmin(1), np.argmax(m, 0), np.argmin(np.log(x), -1, keepdims=True)
x.cumsum(), np.cumsum(x, 1), np.cumprod(y, axis=0), m.cumsum(1), i.cumsum(dtype=np.int8)
np.sort(x, 1), np.argsort(v), x.argsort(0, kind="stable"), np.sort(y, axis=None)
np.median(x), np.median(y, 0, keepdims=True), np.median(np.log(y), 1), np.median(i), np.append(y, v)
np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(v, 1), np.linalg.norm(y, np.inf, 0)
x @ y.T, v @ v, y @ v, v @ y.T, m @ m.T, i[:3] @ TABLE, np.vecdot(x, v)
np.dot(x, y.T), y.dot(v), np.dot(v, 2), np.inner(x, y), np.outer(v, i), np.vdot(y, y)
np.tensordot(x, y), np.tensordot(x, x, ([0, 2], [0, 2])), np.trace(y), np.diagonal(x, 1, 0, 2)
np.einsum("abc,bc->a", x, y), np.einsum("...c,c", x, v), np.einsum("ij,kj,j", y, y, v)
x.reshape(-1, x.shape[-1]), x.ravel(), np.reshape(x, (len(i) // 4, -1)), y.T.flatten()
x.T, x.mT, x.transpose(1, 0, 2), np.moveaxis(x, 0, -1), x.swapaxes(0, 1), np.permute_dims(y, (1, 0))
np.expand_dims(y, (0, 2)), x[:1].squeeze(0), np.broadcast_to(v, (2, *y.shape)), np.atleast_2d(v)
np.concatenate([x, y[None]]), np.concatenate((v, i)), np.concatenate([x, y], axis=None)
np.stack([y, m], -1), np.vstack([y, v]), np.hstack([y, y]), np.column_stack([v, v])
np.split(i, 2), np.split(x, [1, 2], axis=-1), np.array_split(i, 3)
np.flip(x), np.flip(y, 1), np.roll(x, 1, 1), np.roll(x, -2), np.roll(y, (1, 50), (0, 1))
np.tile(v, (2, 2)), np.tile(y, 2), np.repeat(y, 2, 0), x.repeat(2), np.repeat(i, [0, 1, 2, 3])
np.pad(y, 1), np.pad(y, ((1, 0), (0, 2)), constant_values=(3, 4)), np.pad(v, 9, mode="reflect")
np.pad(y, (1, 2), "edge"), np.pad(y, 2, "wrap"), np.diff(x, 2), np.diff(m, axis=0)
np.tril(x), np.triu(y, 1), np.tril(m, -1), np.lib.stride_tricks.sliding_window_view(y, 2, 1).sum(-1)
np.zeros_like(x), np.ones_like(i, float, shape=(2, v.size)), np.full_like(i, 2.7)
np.zeros(3, like=v), np.full(v.shape, 2, like=v)
np.arange(v.size, like=v), np.arange(v.size, -3, -2, dtype=np.float32, like=v), np.ones(3, like=v)
x[0], x[-1, 1], x[1, 1, 1], x[1, 1, 1, ...], x[..., None], x[None, :, -1, None], x[()]
x[v.argmax() % 2], x[:, i[0], None, 1], x[i[0], i[2], i[3]], np.take(x, i[0])
x[1:], x[:-1, ::2], x[::-1], x[..., -2::-2], x[:, 100:], x[-100:2], x[1 : x.shape[0] - 1]
x[i], x[:, i], x[i, i], x[i, :, i], x[:, i[:, None], i], x[0, :, i], x[i, None, 0], x[[0, 1], 1]
i[np.array([True, False, True, False])], x[:, []], np.take(x, i, 2), v.take(i * 5, mode="wrap")
np.take_along_axis(x, x.argmax(1)[:, None], 1), np.take_along_axis(y, i[None], 1)
x / x.shape[0], x * x.shape[-1] ** -0.5, x / np.sqrt(x.shape[-1]), i + v.size, (1 / x.size) * v
x.astype(np.int16), i.astype(np.float16) * 3, x.astype(bool), x + np.float64(1), v + [v[0]]
np.max(x, 0, None, True), np.std(x, 0, None, None, 1), x.argmax(0, None), np.size(x, (0, 1))
np.average(x), np.average(x, 2, abs(v)), np.average(i, weights=[1, 2, 3, 4]), np.median(x, (0, 2))
np.average(x, (2, 1), abs(y.T), keepdims=True), np.cov(y), np.corrcoef(y.T, y.T, False)
np.percentile(x, 90), np.quantile(x, [0, 0.3, 1], 1, keepdims=True), np.percentile(np.log(y), 5, 0)
np.quantile(i, 0.5), np.percentile(y, np.float64(50), 1), np.percentile(i.astype(np.int8), [10])
np.searchsorted(np.sort(np.log(v)), np.log(x)), np.sort(i).searchsorted(i, "right")
np.interp(np.log(x), [-1, 0, 0.5], [3, 4, 1]), np.interp(i, np.sort(v), v, -1, 9), np.isin(x, i)
np.convolve(v, i), np.convolve([1, 2], v, "same"), np.correlate(v, i), np.cov(v, v)
np.correlate(i[:2], i, "same"), np.isin(i, [2, 1]), np.isin(v, v[:2], invert=True)
np.gradient(y), np.gradient(i, 0.5), np.gradient(x, 2, axis=1), np.polyval([1, 2, 3], v), np.sinc(i)
np.trapezoid(x), np.trapezoid(x, v[: y.shape[0]], axis=1), np.diff(y, prepend=0, append=y)
np.cross(x[..., :3], v[:3]), np.kron(y, v), np.diag(v), np.diag(i, -2), np.diag(v, 1), np.diag(y, 1)
np.meshgrid(v, i, i), np.meshgrid(v, i, indexing="ij"), np.broadcast_arrays(y[:, :1], v), x.real
np.select([y > 0, m], [y, 2], 3), np.dstack([y, m]), np.flipud(y), np.fliplr(x), np.rot90(x, -1)
y[np.ix_(i, i)], np.unravel_index(y.argmax(), y.shape), round(x.sum(), 1), np.isposinf(1 / (x * 0))
np.concatenate([v, 1.0], axis=None), np.append(v, 1.0), np.arange(np.int64(3), like=v), x.nbytes
x[0, 0, 0, ...].astype(int), x.sum().astype(int), x.T.astype(float, order="C"), x.conj()
y[m], x[:, m], x[x[:, 0, 0] > 0], y[m][1:] * 2, y[m][::-2], v[v > 9][:2], y[y > 0].size / 2
np.nonzero(x > 0), np.where(m), np.flatnonzero(i), np.argwhere(m), np.extract(m, y), np.sort(y[m])
x.compress(v > 0, 2), np.delete(y, 1, 1), np.delete(x, i, 0), np.trim_zeros(np.pad(i, 2)), y[m][-1]
np.unique(x > 0), np.unique(np.rint(y), True, True, True), np.unique(m, False, True, axis=0)
np.union1d(i, v), np.intersect1d(np.rint(x), i), np.setdiff1d(i, i[i > 0]), np.repeat(i, abs(i))
v[: m[0].sum()], np.arange(m.sum(), like=v), np.median(y[m]), np.concatenate([y[m], v]), y[m] @ y[m]
np.bincount(abs(i)), np.bincount(m.sum(0), v, 9), np.digitize(x, [1, 0, -1])
np.histogram(x, 7, (-1, 1)), np.histogram(i, 4), np.histogram(y, [-1, 0, 2]), y[m].max()
np.digitize(i, [0, 1], True), np.diagflat(i), np.vander(i), np.vander(v, 3, True)
np.dot(y[m].size, v), v * y[m].size, np.append(v, y[m].size), y[m].size // 2 + 0.5, -y[m].size % 3
np.histogram(v[abs(v) < 9], 3, (-2, 2), True), np.histogram(y, [-9, 0, 1, 9], weights=m * 2)
np.histogram2d(i, i * i, (2, 3), density=True), np.histogramdd(y[:, :2], 2, [(-1, 1), (0, 2)])
np.linspace(i[0], 9, 4), np.linspace(i, 5, 3, False, dtype=int), np.resize(v, (2, 9))
np.choose(m, [y, 2]), np.ravel_multi_index((abs(i), 1), (3, 2)), np.lexsort((v, v > 0))
np.partition(v, 2)[2], np.argpartition(i, -1)[-1], np.nanargmax(np.append(np.log(v), 0)), np.fix(y)
np.nancumsum(np.log(y), 1), np.allclose(y, y + 1e-9), np.array_equal(y, m), np.array_equal(y, v)
np.hsplit(y, [2]), np.vsplit(y, [1]), np.atleast_3d(v), np.ediff1d(y), np.histogram_bin_edges(i)
x.shape, x.size, x.ndim, x.shape[0] / 2, None, "text", TABLE, np.float32(2)
""".strip().splitlines()


def arguments(a, b, c):
    random = np.random.default_rng(a + b + c)
    x, y, v = (random.standard_normal(s, np.float32) for s in ((a, b, c), (b, c), (c,)))
    return x, y, v, np.array([1, -2, 0, 2]), random.random((b, c)) < 0.6


def function_of(expression):
    return eval(f"lambda x, y, v, i, m: ({expression})", {"np": np, "TABLE": TABLE})


def assert_same(actual, expected, tolerance=1e-5):
    """In structure, types, shapes and values."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), tolerance)
    elif isinstance(expected, tuple | list):
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            try:
                assert_same(*pair, tolerance)
            except AssertionError as error:
                error.add_note(f"in result {number}")
                raise
    elif isinstance(expected, np.ndarray | np.generic) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
