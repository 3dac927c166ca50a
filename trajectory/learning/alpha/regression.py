"""Ridge regression with one penalty per feature group, from sufficient statistics, calibrated out of fold.

The statistics are one Gram matrix per fold of the columns (features, clipped target, full target). The target is the
next bar's move, whose errors are independent, so the marginal likelihood can select each group's penalty.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trajectory.bars.series import Float64Array

FOLD_COUNT = 5
PRIOR_VARIANCES = np.logspace(-8, 1, 37)  # of a standardized column's weight
MIN_GROUP_EVIDENCE = 2  # nats of marginal likelihood that a group must add
MAX_SWEEPS = 4
MIN_T_VALUE = 2.0
MAX_TAIL_T_VALUE = 3.0
CLIPPED, FULL = -2, -1  # the targets' columns


@dataclass(frozen=True)
class RegressionResult:
    weights: Float64Array  # scaled by the out-of-fold slope; all 0 unless `t_value` reaches MIN_T_VALUE
    t_value: float  # of the out-of-fold predictions' covariance with the target
    contributions: Float64Array  # each group's fraction of the predictions' variance


def _solve_ridge(gram: Float64Array, variances: Float64Array, right_side: Float64Array) -> Float64Array:
    """Solve (gram + diag(1 / variances)) x = right_side; x is 0 where the variance is."""
    active, solution = np.flatnonzero(variances), np.zeros_like(right_side)
    system = gram[np.ix_(active, active)] + np.diag(1 / variances[active])
    solution[active] = np.linalg.solve(system, right_side[active])
    return solution


def fit_group_ridge(gram: Float64Array, moments: Float64Array, group_index: NDArray[np.int64]) -> Float64Array:
    """Return the posterior mean weights for unit noise variance, by coordinate ascent on the prior variances."""
    groups = [np.flatnonzero(group_index == index) for index in range(group_index.max() + 1)]
    variances = np.zeros(len(moments))

    def maximize_evidence(columns: NDArray[np.intp]) -> tuple[float, float]:
        """Return the largest log likelihood that the group adds to the others, and its prior variance there."""
        other_variances = variances.copy()
        other_variances[columns] = 0
        projection = _solve_ridge(gram, other_variances, gram[:, columns]).T
        eigenvalues, eigenvectors = np.linalg.eigh(gram[np.ix_(columns, columns)] - projection @ gram[:, columns])
        residual_moments = (moments[columns] - projection @ moments) @ eigenvectors
        shrinkage = 1 + np.outer(PRIOR_VARIANCES, eigenvalues.clip(0))
        evidence = (np.outer(PRIOR_VARIANCES, residual_moments**2) / shrinkage - np.log(shrinkage)).sum(1) / 2
        return float(evidence.max()), float(PRIOR_VARIANCES[evidence.argmax()])

    # The strongest group enters first, so that groups that only correlate with it stay out.
    groups.sort(key=lambda columns: -maximize_evidence(columns)[0])
    for _ in range(MAX_SWEEPS):
        previous = variances.copy()
        for columns in groups:
            evidence, variance = maximize_evidence(columns)
            variances[columns] = variance if evidence > MIN_GROUP_EVIDENCE else 0
        if np.array_equal(variances, previous):
            break
    return _solve_ridge(gram, variances, moments)


def fit_calibrated_ridge(
    fold_grams: Float64Array, moment_variances: Float64Array, row_count: float, group_index: NDArray[np.int64]
) -> RegressionResult:
    """Fit the clipped target, or the full one if the clipped-off tails depend on that fit's predictions.

    Clipping raises the t value of a weak signal in heavy-tailed noise by about half, but it would show an edge where
    rare jumps take the gains back. `moment_variances` holds the sums of (target * feature)^2 for both targets.
    """
    scales = np.sqrt(np.diag(fold_grams.sum(0)) / max(row_count, 1))
    inverse_scales = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 1e-6)
    folds = fold_grams * np.outer(inverse_scales, inverse_scales)
    total, features = folds.sum(0), slice(len(group_index))
    tail = np.array([-scales[CLIPPED], scales[FULL]])  # the full target less the clipped one, in scaled columns
    tail_variance = max(tail @ total[CLIPPED:, CLIPPED:] @ tail / max(row_count, 1), 1e-12)

    def cross_validate(target: int) -> tuple[float, float, float]:
        """Return the slope of `target` on its out-of-fold predictions, their t value, and that of the tails on them."""
        noise_ratios = np.sqrt(moment_variances[target] / max(row_count, 1)) * inverse_scales[target]
        noise_ratios *= inverse_scales[features]
        covariance, tail_covariance, variance, noise_variance = 0.0, 0.0, 1e-12, 1e-12
        for fold in folds:
            training, fold_gram = total - fold, fold[features, features]
            weights = fit_group_ridge(training[features, features], training[features, target], group_index)
            covariance += weights @ fold[features, target]
            tail_covariance += weights @ fold[features, CLIPPED:] @ tail
            variance += weights @ fold_gram @ weights
            noise_variance += (weights * noise_ratios) @ fold_gram @ (weights * noise_ratios)
        # Each pair of folds enters the covariance twice, once in each role, which doubles its variance on noise.
        t_value = covariance / (2 * max(noise_variance, variance)) ** 0.5
        return covariance / variance, float(t_value), tail_covariance / (variance * tail_variance) ** 0.5

    target = CLIPPED
    slope, t_value, tail_t_value = cross_validate(target)
    # Where the tails agree, they only refine a fit that is significant without the benefit of clipping.
    if tail_t_value < -MAX_TAIL_T_VALUE or min(tail_t_value, t_value / 3) > MAX_TAIL_T_VALUE:
        target = FULL
        slope, t_value, _ = cross_validate(target)
    if t_value < MIN_T_VALUE:
        return RegressionResult(np.zeros(len(group_index)), t_value, np.zeros(group_index.max() + 1))
    weights = fit_group_ridge(total[features, features], total[features, target], group_index)
    contributions = np.bincount(group_index, weights * (total[features, features] @ weights)).clip(0)
    weights *= min(slope, 1) * inverse_scales[features] * scales[target]
    return RegressionResult(weights, t_value, contributions / max(contributions.sum(), 1e-12))
