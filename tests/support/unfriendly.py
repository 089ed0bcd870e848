"""Data as people have it, on which an error that goes with the largest value shows."""

import numpy as np


def _outliers(random, x, size):
    x.flat[random.integers(x.size, size=3)] = size
    return x


def _masked(random, x):
    """Zeros from some place on along each inner axis, as in a padded batch."""
    for axis in range(1, x.ndim - 1):
        np.moveaxis(x, axis, 0)[random.integers(x.shape[axis] // 2, x.shape[axis] + 1) :] = 0
    return x


def _one_hot(random, x):
    return np.eye(x.shape[-1])[random.integers(x.shape[-1], size=x.shape[:-1])]


def _scaled(random, x, shape, decades):
    return x * 10 ** random.uniform(-decades, decades, shape)


DATA = {
    "normal": lambda random, x: x,
    "rectified": lambda random, x: np.maximum(x, 0),
    "sparse": lambda random, x: x * (random.random(x.shape) < 0.03),
    "one pixel": lambda random, x: _outliers(random, 0 * x, 1),
    "ones": lambda random, x: np.ones_like(x),
    "whole": lambda random, x: np.round(4 * x),
    "one-hot": _one_hot,
    "masked": _masked,
    "small outliers": lambda random, x: _outliers(random, x, 300),
    "large outliers": lambda random, x: _outliers(random, x, 1e8),
    "large offset": lambda random, x: 60_000 + np.round(4 * x),
    "uneven channels": lambda random, x: _scaled(random, np.maximum(x, 0), x.shape[-1], 3),
    "uneven pixels": lambda random, x: _scaled(random, x, (*x.shape[:-1], 1), 1.5),
    "heavy tails": lambda random, x: _scaled(random, x, x.shape, 3),
}


def _causal_mask(random, w, leak=0.0):
    w.reshape(-1, *w.shape[-2:])[np.prod(w.shape[:-2]) // 2 :] *= leak
    return w


def _near_identity(random, w, taps):
    return 1e-5 * w + taps * np.eye(*w.shape[-2:])


def _centre(w):
    taps = np.zeros((*w.shape[:-2], 1, 1))
    taps.flat[taps.size // 2] = 1
    return taps


WEIGHTS = {
    "normal": lambda random, w: w,
    "positive": lambda random, w: np.abs(w),
    "mean": lambda random, w: np.full_like(w, 1 / 145),
    "whole": lambda random, w: np.round(3 * w) * 2 + 1,
    "masked": _causal_mask,
    "nearly masked": lambda random, w: _causal_mask(random, w, 1e-4),
    "nearly the identity": lambda random, w: _near_identity(random, w, _centre(w)),
    "nearly depthwise": lambda random, w: _near_identity(random, w, w),
    "uneven inputs": lambda random, w: _scaled(random, w, (w.shape[-2], 1), 3),
    "uneven outputs": lambda random, w: _scaled(random, w, w.shape[-1], 3),
    "uneven taps": lambda random, w: _scaled(random, w, (*w.shape[:-2], 1, 1), 1.5),
    "heavy tails": lambda random, w: _scaled(random, w, w.shape, 1),
}


def made(maker, shape, seed=0):
    random = np.random.default_rng(seed)
    return maker(random, random.standard_normal(shape)).astype(np.float32)
