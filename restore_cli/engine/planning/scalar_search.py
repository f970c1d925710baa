"""Minimization and root finding on a logarithmic scale, for functions that may be costly.

SciPy's equivalents would cost more to import than a small job takes.
"""

from collections.abc import Callable, Iterable
from math import exp, isfinite, log

MAX_EVALUATIONS = 60
EXPANSION_FACTOR = 1.3
SECTION_FRACTION = 0.4  # of the wider interval, where no parabola fits
BRACKET_TOLERANCE_FACTOR = 10
BRACKETING_STEP = 0.8


def minimize_log_scalar(
    function: Callable[[float], float],
    initial_grid: Iterable[float],
    bounds: tuple[float, float],
    tolerance: float,
) -> float:
    """Evaluate a grid, extend it while its best point is outermost, and interpolate parabolas.

    `tolerance` is in the natural logarithm of the argument.
    """
    values = {log(x): function(x) for x in initial_grid}
    low, high = map(log, bounds)
    for _ in range(MAX_EVALUATIONS):
        points = sorted(values)
        index = min(range(len(points)), key=lambda index: values[points[index]])
        best = points[index]
        if index in (0, len(points) - 1):
            inner = points[1 if index == 0 else -2]
            trial = min(max(best + EXPANSION_FACTOR * (best - inner), low), high)
            if abs(trial - best) < 1e-9:
                break
        else:
            left, right = points[index - 1] - best, points[index + 1] - best
            left_rise, right_rise = (values[points[index + i]] - values[best] for i in (-1, 1))
            curvature = left_rise * right - right_rise * left
            is_bracketed = right - left < BRACKET_TOLERANCE_FACTOR * tolerance
            if isfinite(curvature) and curvature > 0:
                step = (left_rise * right**2 - right_rise * left**2) / (2 * curvature)
                if abs(step) < tolerance or is_bracketed:
                    return exp(best + step)
            elif is_bracketed:
                break
            else:
                step = SECTION_FRACTION * max(left, right, key=abs)
            trial = best + step
        values[trial] = function(exp(trial))
    return exp(min(values, key=values.__getitem__))


def find_log_root(
    function: Callable[[float], float], start: float, bounds: tuple[float, float], tolerance: float
) -> float | None:
    """Return the root of an increasing function, or `None` if it has none within the bounds."""
    low, high = map(log, bounds)
    near, near_value = log(start), function(start)
    step = -BRACKETING_STEP if near_value > 0 else BRACKETING_STEP
    while True:
        far = min(max(near + step, low), high)
        if far == near:
            return None
        far_value = function(exp(far))
        if (far_value > 0) != (near_value > 0):
            break
        near, near_value = far, far_value
    while abs(far - near) > tolerance:
        middle = (near + far) / 2
        if ((value := function(exp(middle))) > 0) == (near_value > 0):
            near, near_value = middle, value
        else:
            far, far_value = middle, value
    return exp(near + (far - near) * near_value / (near_value - far_value))
