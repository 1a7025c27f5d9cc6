"""Calibration curves on one predictor: logistic regression and lowess.

Both accept weights, and fit many bootstrap samples in one call.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ._ranking import compute_ratio

_MAX_ITERATIONS = 50

# The defaults of R's lowess.
_SPAN = 2 / 3  # The fraction of the total weight in each local fit.
_DELTA = 0.01  # The fraction of the range of x within which the curve is interpolated.
_MIN_RELATIVE_STD = 0.001  # A local fit has slope 0 if std(x) is below this fraction of the range.

_BLOCK_SIZE = 512  # Points per block, so that their kernel weights stay in the CPU cache.


def fit_logistic_regression(
    x: np.ndarray, targets: np.ndarray, weights: np.ndarray, slope_bounds: tuple[float, float]
) -> np.ndarray:
    """Fit an intercept and a bounded slope to each row of `weights`, by damped Newton steps."""
    total = weights.sum(axis=1)
    center, prevalence = (weights * x).sum(axis=1) / total, (weights * targets).sum(axis=1) / total
    x = x - center[:, np.newaxis]

    def compute_loss(coefs: np.ndarray) -> np.ndarray:
        log_odds = coefs[:, :1] + coefs[:, 1:] * x
        return (weights * (softplus(log_odds) - targets * log_odds)).sum(axis=1)

    initial_slopes = np.full(len(x), np.clip(0, *slope_bounds))
    coefs = np.column_stack([np.log(prevalence / (1 - prevalence)), initial_slopes])
    loss = compute_loss(coefs)
    for _ in range(_MAX_ITERATIONS):
        proba = 0.5 + 0.5 * np.tanh((coefs[:, :1] + coefs[:, 1:] * x) / 2)
        residuals, hessians = weights * (targets - proba), weights * proba * (1 - proba)
        # If every probability rounds to 0 or 1, the Hessian is 0, but the step must stay finite.
        hessian_sum = np.maximum(hessians.sum(axis=1), 1e-20 * total)
        # Centering x at the pivot makes the Hessian of the intercept and the slope diagonal.
        pivot = (hessians * x).sum(axis=1) / hessian_sum
        offsets = x - pivot[:, np.newaxis]
        slope_step = (residuals * offsets).sum(axis=1) / (
            (hessians * offsets**2).sum(axis=1) + 1e-9
        )
        slope_step = np.clip(slope_step, *(bound - coefs[:, 1] for bound in slope_bounds))
        intercept_step = residuals.sum(axis=1) / hessian_sum - pivot * slope_step
        steps = np.column_stack([intercept_step, slope_step])
        while (is_active := abs(steps).max(axis=1) > 1e-7).any():
            new_loss = compute_loss(coefs + steps)
            # The tolerance is for rounding error, which exceeds the gain of the last small steps.
            if not (is_worse := is_active & ~(new_loss <= loss * (1 + 1e-12))).any():
                break
            steps[is_worse] /= 2
        else:  # Every sample has converged.
            break
        coefs, loss = coefs + steps, new_loss
    return np.column_stack([coefs[:, 0] - coefs[:, 1] * center, coefs[:, 1]])


def softplus(x: np.ndarray) -> np.ndarray:
    """Compute log(1 + exp(x)), several times faster than ``np.logaddexp``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


class Lowess(NamedTuple):
    """Cleveland's lowess without robustness iterations: one local linear fit at each anchor."""

    x: np.ndarray  # Unique and ascending.
    anchors: np.ndarray
    bandwidths: np.ndarray

    @classmethod
    def from_points(
        cls, x: np.ndarray, weights: np.ndarray, anchors: np.ndarray | None = None
    ) -> Lowess:
        """Set each bandwidth to cover `_SPAN` of the weight. The default anchors are R's."""
        anchors = _select_anchors(x) if anchors is None else anchors
        cumulative = np.append(0, np.cumsum(weights))
        span = _SPAN * cumulative[-1]
        if (weights == weights.round()).all():  # The weights count rows, and R truncates the span.
            span = min(max(np.floor(span + 1e-7), 2), cumulative[-1])
        last = np.searchsorted(cumulative, cumulative[:-1] + span) - 1
        left, right = x[last < len(x)], x[last[last < len(x)]]
        # Of the windows of weight `span`, the best is centered just before or after the anchor.
        after = np.searchsorted((left + right) / 2, anchors)
        windows = np.clip([after - 1, after], 0, len(left) - 1)
        bandwidths = np.maximum(anchors - left[windows], right[windows] - anchors).min(axis=0)
        return cls(x, anchors, bandwidths)

    def fit_anchors(self, weights: np.ndarray, y_sums: np.ndarray) -> np.ndarray:
        """Compute the curve at each anchor, from each point's weight and weighted sum of y."""
        sums = np.zeros((5, *weights.shape[:-1], len(self.anchors)))
        bandwidths = np.maximum(self.bandwidths, np.finfo(float).tiny)[:, None]
        for start in range(0, len(self.x), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            offset = self.x[block] - self.anchors[:, None]
            distance = np.minimum(abs(offset), bandwidths) / bandwidths
            kernel = 1 - distance * distance * distance
            kernel = kernel * kernel * kernel  # Tricube.
            kernel_x = kernel * offset
            w, y = weights[..., block], y_sums[..., block]
            terms = (w, kernel), (w, kernel_x), (w, kernel_x * offset), (y, kernel), (y, kernel_x)
            # Not a matrix product: BLAS sums in an order that depends on its thread count.
            sums += np.array([np.einsum("...i,ai->...a", *term) for term in terms])
        mean_x, mean_xx, mean_y, mean_xy = compute_ratio(sums[1:], sums[0])
        variance = mean_xx - mean_x**2
        slope = compute_ratio(mean_xy - mean_x * mean_y, variance)
        min_variance = (_MIN_RELATIVE_STD * np.ptp(self.x)) ** 2
        return mean_y - mean_x * np.where(variance > min_variance, slope, 0)

    def fit_points(self, weights: np.ndarray, y_sums: np.ndarray) -> np.ndarray:
        """Compute the curve at every point, by linear interpolation between the anchors."""
        values = self.fit_anchors(weights, y_sums)
        position = np.interp(self.x, self.anchors, np.arange(len(self.anchors)))
        left, right = (values[..., f(position).astype(np.intp)] for f in (np.floor, np.ceil))
        return left + (position % 1) * (right - left)


def _select_anchors(x: np.ndarray) -> np.ndarray:
    """Select the last point within `_DELTA` of the previous anchor, or else the next point."""
    indices, step = [0], _DELTA * (x[-1] - x[0])
    while indices[-1] < len(x) - 1:
        last_within_step = int(np.searchsorted(x, x[indices[-1]] + step, "right")) - 1
        indices.append(max(last_within_step, indices[-1] + 1))
    return x[indices]
