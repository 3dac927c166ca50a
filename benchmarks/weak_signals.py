"""The default agent beside ridge regression and gradient boosting on weak signals: `python -m benchmarks.weak_signals`.

Each learner trains on the first two thirds of the bars and trades the rest. docs/learning.md has the results.
"""

import argparse
import functools
import multiprocessing
from pathlib import Path

import numpy as np

from benchmarks.weak_baselines import Score, fit_boosting, fit_ridge, score_baseline, score_net_points, score_oracle
from benchmarks.weak_markets import DEVELOPMENT_KINDS, HELD_OUT_KINDS, NULL_FILES, REAL_CASES, load_case
from experts.Study import study
from trajectory.agent.model import Agent
from trajectory.backtest import backtest
from trajectory.bars.series import Bars

CASE_GROUPS = {"development": DEVELOPMENT_KINDS, "held-out": HELD_OUT_KINDS, "real": REAL_CASES, "null": NULL_FILES}
DEPOSIT = 1e6


def score_agent(agent: Agent, bars: Bars, split: int) -> tuple[Score, float]:
    """Return the score of a back-test in the simulator, with stops, and the lots that it traded."""
    terms, rule = agent.metadata.terms, agent.metadata.rule
    run = backtest(bars, split, agent.create_policy(bars), terms, rule, DEPOSIT, account_size=agent.account_size)
    point_value = terms.compute_price_unit_value(float(bars.close[split])) * terms.point
    return score_net_points(np.diff(run.equity, prepend=DEPOSIT) / point_value, bars.time[split:]), run.volume


def run_case(args: argparse.Namespace, case: str) -> tuple[dict[str, Score], str]:
    bars, drift = load_case(case, args.bars_directory, args.seed)
    split, findings = len(bars) * 2 // 3, ""
    scores = {} if drift is None else {"oracle": score_oracle(bars, drift, split)}
    if "baselines" in args.learners and case not in NULL_FILES:
        scores["ridge"] = score_baseline(fit_ridge, (0.001, 0.3), bars, split)
        scores["boosting"] = score_baseline(fit_boosting, (8,), bars, split)
    for name, settings in ("agent", {}), ("stack", {"AlphaModel": False}):
        if name in args.learners:
            options = {"deposit": DEPOSIT, "max_lots": 1, "device": args.device, "quiet": True}
            agent = study(bars[:split], arch=args.arch, settings=settings, **options)
            scores[name], lots = score_agent(agent, bars, split)
            findings += f"{name}: {lots:g} lots. "
            if alpha := agent.metadata.alpha:
                findings += f"{alpha.describe_findings()} The Actor's advantage: t = {alpha.advantage_t_value:.1f}. "
    return scores, findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars_directory", type=Path, help="holds the files that benchmarks/weak_markets.py names")
    parser.add_argument("groups", nargs="*", default=list(CASE_GROUPS), help=f"{', '.join(CASE_GROUPS)} or one case")
    parser.add_argument(
        "--learners", nargs="+", default=["baselines", "agent"], choices=["baselines", "agent", "stack"]
    )
    parser.add_argument("--arch", default="lightgts")
    parser.add_argument("--seed", type=int, default=0, help="of the mirroring")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="cases at a time")
    args = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        for group in args.groups:
            cases = CASE_GROUPS.get(group, [group])
            totals: dict[str, float] = {}
            for case, (scores, findings) in zip(
                cases, pool.imap(functools.partial(run_case, args), cases), strict=True
            ):
                cells = (f"{name} {points:.3f} (t {t_value:.1f})" for name, (points, t_value) in scores.items())
                print(f"{case}: {' | '.join(cells)}\n    {findings}", flush=True)
                totals = {name: totals.get(name, 0) + score.points_per_bar for name, score in scores.items()}
            print(f"{group}, summed:", " | ".join(f"{name} {total:.3f}" for name, total in totals.items()), flush=True)


if __name__ == "__main__":
    main()
