"""ACEEMD with SciPy's splines."""

import numpy as np
from scipy.interpolate import CubicSpline

from tests.reference.scope import register_reference


def find_extremum_knots(s):
    """Of the upper and of the lower envelope."""
    return [np.array([0, *np.flatnonzero((t[1:-1] > t[:-2]) & (t[1:-1] > t[2:])) + 1, len(s) - 1]) for t in (s, -s)]


def find_midpoint_knots(s):
    both = np.union1d(*find_extremum_knots(s))
    return [np.union1d(knots, (both[:-1] + both[1:]) // 2) for knots in find_extremum_knots(s)]


def interpolate_envelope(s, knots):
    values = CubicSpline(knots, s[knots], bc_type="not-a-knot" if len(knots) > 3 else "natural")(np.arange(len(s)))
    values[knots] = s[knots]
    return values


def compute_mean_envelope(s, knots):
    return sum(interpolate_envelope(s, side) for side in knots(s)) / 2


def sift_series(x):
    """The denoised series, oldest first like x, and the number of passes."""
    p, q, ratios = x, x, [0.0]
    while min(map(len, find_extremum_knots(p))) >= 3 and len(ratios) <= 100:
        q = q - compute_mean_envelope(q, find_midpoint_knots)
        old, mean = p, compute_mean_envelope(p, find_extremum_knots)
        p, removed = old - mean, np.square(mean).sum()
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios.append(np.abs(mean / x).mean())
            if (
                abs((p[:-1] * p[1:] < 0).sum() - sum(map(len, find_extremum_knots(p)))) < 2
                or removed / np.ptp(old) < 0.001
                or (p.all() and np.square(mean / p).sum() < 0.2)
                or removed / np.square(old).sum() < 0.2
                or (len(ratios) > 9 and (np.abs(np.diff(ratios[-10:])) < 1e-6).all())
            ):
                break
    return (x - (p + q) / 2 if len(ratios) > 1 else x), len(ratios) - 1


@register_reference(0x9000)
def forward_aceemd(s, d, x, second=None):
    """Like a running statistic, the result is a constant to the gradient."""
    if s.updates_statistics:
        oldest_first = x.reshape(len(x), d.count, d.window)[:, ::-1]
        s["denoised"] = np.apply_along_axis(lambda series: sift_series(series)[0], 1, oldest_first)[:, ::-1]
    return s["denoised"]
