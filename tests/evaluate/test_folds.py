import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experts.evaluate import Plan
from experts.evaluate.folds import compute_test_boundaries, parse_interval, split_folds
from neuronet.errors import NeuroNetError
from trajectory.bars.timeframes import DAY, format_time, parse_time
from trajectory.synthetic import synthetic_market

BARS = synthetic_market("walk", 0, 5000)
PLANS = st.builds(
    Plan,
    folds=st.integers(1, 9),
    train_share=st.floats(0.2, 0.9),
    online=st.booleans(),
    online_share=st.floats(0.01, 0.9),
    rolling=st.booleans(),
    retrain_every=st.sampled_from([None, None, 77, "5h", "1d"]),
)


@given(PLANS, st.integers(0, 2000), st.integers(1, 200))
def test_test_periods_are_contiguous_and_follow_a_gap(plan, start_index, gap_bars):
    folds = split_folds(BARS, start_index, compute_test_boundaries(BARS.time[start_index:], plan), gap_bars, plan)
    assert plan.retrain_every or len(folds) == plan.folds
    assert [fold.test_end for fold in folds] == [*(fold.test_start for fold in folds[1:]), len(BARS)]
    for fold in folds:
        assert start_index <= fold.study_start < fold.online_start <= fold.gap_start == fold.test_start - gap_bars
    assert len({fold.gap_start - fold.study_start if plan.rolling else fold.study_start for fold in folds}) == 1


def test_symbols_with_different_bars_share_the_test_periods():
    sparse_bars, plan = BARS[500::3], Plan(folds=3)
    boundaries = compute_test_boundaries(BARS.time, plan)
    folds, sparse_folds = (split_folds(bars, 0, boundaries, 10, plan) for bars in (BARS, sparse_bars))
    for fold, sparse_fold in zip(folds, sparse_folds, strict=True):
        assert 0 <= sparse_bars.time[sparse_fold.test_start] - BARS.time[fold.test_start] < 180


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ("1w", ["2024-02-20", "2024-02-25", "2024-03-03"]),
        ("1 Month", ["2024-02-20", "2024-03-01", "2024-04-01"]),
        ("10d", ["2024-02-20", "2024-03-01", "2024-03-11"]),
        (7, ["2024-02-20", "2024-02-27", "2024-03-05"]),
    ],
)
def test_retraining_follows_the_calendar(interval, expected):
    time = parse_time("2024-01-01") + np.arange(100) * DAY
    boundaries = compute_test_boundaries(time, Plan(retrain_every=interval))
    assert [format_time(boundary)[:10] for boundary in boundaries[:3]] == expected


@given(st.text("0159 hdwmoyb-.²", max_size=6))
def test_any_interval_text_is_parsed_or_rejected(text):
    with contextlib.suppress(NeuroNetError):
        count, unit = parse_interval(text)
        assert count > 0
        assert unit in "bhdwmy"
        assert text.strip().lstrip("0").startswith(str(count))
