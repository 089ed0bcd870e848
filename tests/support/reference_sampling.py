"""Resizing and sampling in float64 NumPy, from the rules and not from the package."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.support.reference import windowed_axes
from tests.support.reference_filters import Weighted


def _keys(t, a):
    pieces = [np.polyval([a + 2, -a - 3, 0, 1], t), np.polyval([a, -5 * a, 8 * a, -4 * a], t), 0]
    return pieces[min(int(t), 2)]


def _lanczos(radius):
    return lambda t: np.sinc(float(t)) * np.sinc(float(t) / radius) * (t == 0 or t % 1 != 0)


FILTERS = {
    "linear": (1, lambda t: 1 - t),
    "cubic": (2, lambda t: _keys(t, Fraction(-1, 2))),
    "lanczos3": (3, _lanczos(3)),
    "lanczos5": (5, _lanczos(5)),
}


def _row(output, n, m, method, antialias):
    """The weight of each input that has one."""
    step = Fraction(n, m)
    centre = (output + Fraction(1, 2)) * step
    if method == "nearest" or n == m:
        return {int(centre): 1}
    if method == "area":
        start, end = output * step, (output + 1) * step
        return {
            i: (min(end, i + 1) - max(start, i)) / step for i in range(int(start), math.ceil(end))
        }
    (radius, weigh), width = FILTERS[method], max(step, 1) if antialias else 1
    near = range(max(int(centre - radius * width), 0), min(int(centre + radius * width) + 1, n))
    distances = {i: abs(i + Fraction(1, 2) - centre) / width for i in near}
    weights = {i: weigh(t) for i, t in distances.items() if t < radius and weigh(t)}
    return {i: weight / sum(weights.values()) for i, weight in weights.items()}


def resize(x, size, method="linear", antialias=True, layout=None):
    """In JAX's convention."""
    numbers, weights = np.arange(x.size).reshape(*x.shape, 1), np.ones((*x.shape, 1))
    for axis, m in zip(windowed_axes(x.ndim, len(size), layout), size):
        rows = [_row(output, x.shape[axis], m, method, antialias) for output in range(m)]
        taps = max(map(len, rows))
        places = np.array([[*row, *[0] * (taps - len(row))] for row in rows])
        own = np.array([[*row.values(), *[0] * (taps - len(row))] for row in rows], float)
        own = own.reshape(m, taps, *[1] * (x.ndim - axis))
        pair = numbers.take(places, axis), weights.take(places, axis) * own
        numbers, weights = (np.moveaxis(a, axis + 1, -1) for a in pair)
        numbers, weights = (a.reshape(*a.shape[:-2], -1) for a in (numbers, weights))
    return Weighted(x, np.where(weights == 0, -1, numbers), weights)


def _confined(place, n, padding_mode, align_corners):
    if padding_mode == "reflection":
        low, high = (0, n - 1) if align_corners else (-0.5, n - 0.5)
        while high > low and not low <= place <= high:
            place = 2 * (low if place < low else high) - place
    return place if padding_mode == "zeros" else min(max(place, 0), n - 1)


def _samples(coordinate, n, method, padding_mode, align_corners):
    place = (coordinate + 1) / 2 * (n - 1) if align_corners else ((coordinate + 1) * n - 1) / 2
    if method == "cubic":
        near = range(math.floor(place) - 1, math.floor(place) + 3)
        return [
            (int(_confined(i, n, padding_mode, align_corners)), _keys(abs(i - place), -0.75))
            for i in near
        ]
    place = _confined(place, n, padding_mode, align_corners)
    if method == "nearest":
        return [(round(place), 1)]
    return [(i, 1 - abs(i - place)) for i in (math.floor(place), math.floor(place) + 1)]


def grid_sample(x, grid, method="linear", padding_mode="zeros", align_corners=False):
    """Channels are last, after one batch axis."""
    result, sizes = np.zeros((*grid.shape[:-1], x.shape[-1])), x.shape[1:-1]
    for point in np.ndindex(grid.shape[:-1]):
        pairs = zip(np.float64(grid[point])[::-1], sizes)
        along = [_samples(c, n, method, padding_mode, align_corners) for c, n in pairs]
        for places, weights in (zip(*taps) for taps in itertools.product(*along)):
            if all(0 <= i < n for i, n in zip(places, sizes)) and math.prod(weights):
                result[point] += math.prod(weights) * np.float64(x[point[0]][places])
    return result
