"""Loops as a user of each tool would write them: for `tenfuse.jit`, for NumPy and for numba.

A name that ends in `_by_elements` is numba's form. The others serve `jit` and, with `tenfuse`'s
loops as plain Python, NumPy too.
"""

import numpy as np

from tenfuse import fori_loop, scan


def moving_average(x):
    def step(level, value):
        level = 0.9 * level + 0.1 * value
        return level, level

    return scan(step, 0.0, x)[1]


def indexed_average(x):
    def body(i, out):
        out[i] = 0.9 * out[i - 1] + 0.1 * x[i]
        return out

    return fori_loop(0, x.size, body, np.zeros_like(x))


def moving_average_by_elements(x):
    out, level = np.empty_like(x), 0.0
    for i in range(x.size):
        out[i] = level = 0.9 * level + 0.1 * x[i]
    return out


def indexed_average_by_elements(x):
    out = np.zeros_like(x)
    for i in range(x.size):
        out[i] = 0.9 * out[i - 1] + 0.1 * x[i]
    return out


def heat(u, steps):
    def body(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
        return u

    return fori_loop(0, steps, body, u)


def heat_by_elements(u, steps):
    u, v = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                v[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])
        u, v = v, u
    return u


def mandelbrot(xs, ys, steps):
    def body(_, state):
        re, im, count = state
        inside = re * re + im * im <= 4
        re, im = (
            np.where(inside, re * re - im * im + xs, re),
            np.where(inside, 2 * re * im + ys[:, None], im),
        )
        return re, im, count + inside

    zeros = np.zeros_like(xs + ys[:, None])
    return fori_loop(0, steps, body, (zeros, zeros, zeros.astype(np.int64)))[2]


def mandelbrot_by_elements(xs, ys, steps):
    counts = np.zeros((ys.size, xs.size), np.int64)
    for i in range(ys.size):
        for j in range(xs.size):
            re, im, count = 0.0, 0.0, 0
            while count < steps and re * re + im * im <= 4:
                re, im, count = re * re - im * im + xs[j], 2 * re * im + ys[i], count + 1
            counts[i, j] = count
    return counts


def k_means(points, centers, steps):
    def body(_, centers):
        labels = ((points[:, None] - centers) ** 2).sum(-1).argmin(1)
        sums = [np.bincount(labels, column, centers.shape[0]) for column in points.T]
        sizes = np.bincount(labels, minlength=centers.shape[0])
        return np.stack(sums, 1) / np.maximum(sizes, 1)[:, None]

    return fori_loop(0, steps, body, centers)


def k_means_by_elements(points, centers, steps):
    for _ in range(steps):
        sums, sizes = np.zeros_like(centers), np.zeros(len(centers))
        for i in range(len(points)):
            label, least = 0, np.inf
            for k in range(len(centers)):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[i, axis] - centers[k, axis]) ** 2
                if distance < least:
                    label, least = k, distance
            for axis in range(points.shape[1]):
                sums[label, axis] += points[i, axis]
            sizes[label] += 1
        centers = sums / np.maximum(sizes, 1).reshape(-1, 1)
    return centers


def cases():
    """By name: the function, numba's form of it, and the arguments."""
    random = np.random.default_rng(0)
    signal, points = random.random(1_000_000), random.random((100_000, 3))
    plane = np.linspace(-2, 1, 600), np.linspace(-1, 1, 400)
    return {
        "moving average, scan": (moving_average, moving_average_by_elements, (signal,)),
        "moving average, fori_loop": (
            indexed_average,
            indexed_average_by_elements,
            (signal,),
        ),
        "heat": (heat, heat_by_elements, (random.random((128, 128)), 1000)),
        "Mandelbrot": (mandelbrot, mandelbrot_by_elements, (*plane, 200)),
        "k-means": (k_means, k_means_by_elements, (points, points[:16], 10)),
    }
