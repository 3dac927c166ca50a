"""The fraction of the reference strategy's profit that an agent earns: `python -m benchmarks.learning`."""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.reference_strategy import build_reference_policy
from experts.Research import record_policy_passes
from experts.StudyOnline import study_online
from trajectory.agent.model import Agent
from trajectory.backtest.loop import backtest
from trajectory.bars.series import Bars
from trajectory.learning.study import Study
from trajectory.synthetic import REFERENCE_STOP_DISTANCE, SPREAD, synthetic_market, yardstick_signal

INJECTED_KINDS = ["momentum", "reversion", "cycle"]


def score_agent(agent: Agent, kind: str, bars: Bars, start: int) -> dict[str, float]:
    """Return net points per bar for a full position, the reference strategy's, and position statistics."""
    terms, rule = agent.metadata.terms, agent.metadata.rule
    agent_run = backtest(bars, start, agent.create_policy(bars), terms, rule, account_size=agent.account_size)
    signal = yardstick_signal(kind, bars)
    reference_run = backtest(
        bars,
        start,
        build_reference_policy(signal, SPREAD, REFERENCE_STOP_DISTANCE / rule.max_sl if kind == "stops" else 1),
        terms,
        rule,
    )
    full_position_value = (
        rule.max_lots * terms.compute_price_unit_value(float(bars.close[start])) * terms.point * len(agent_run.lots)
    )
    stops = (
        np.where(agent_run.lots > 0, agent_run.actions[:, 2], agent_run.actions[:, 5])[agent_run.lots != 0]
        * rule.max_sl
    )
    return {
        "points": agent_run.net_profit / full_position_value,
        "reference": reference_run.net_profit / full_position_value,
        "long": float(np.mean(agent_run.lots > 0)),
        "short": float(np.mean(agent_run.lots < 0)),
        "size": float(np.mean(np.abs(agent_run.lots))) / rule.max_lots,
        "volume": 100 * agent_run.volume / rule.max_lots / len(agent_run.lots),
        "reference volume": 100 * reference_run.volume / rule.max_lots / len(agent_run.lots),
        "SL": float(np.median(stops)) if len(stops) else 0.0,
    }


def run_task(task: tuple[argparse.Namespace, str, str, int]) -> dict[str, Any]:
    args, settings, kind, seed = task
    first_test = args.bars + args.online
    bars = synthetic_market(kind, 100 + seed, first_test + args.test_bars)
    study = Study(None, args.arch, tomllib.loads(settings.replace(",", "\n")), seed, args.device, quiet=True)
    with tempfile.TemporaryDirectory() as directory:
        if args.passes:
            record_policy_passes(bars[: args.bars], Path(directory, "pool"), args.passes)
        start_time = time.perf_counter()
        agent = (
            study.train_on_trajectories(Path(directory, "pool"))
            if args.passes
            else study.train_on_bars(bars[: args.bars])
        )
    result = {"seconds": time.perf_counter() - start_time}
    if args.online:
        result["points before"] = score_agent(agent, kind, bars, first_test)["points"]
        study_online(agent, bars[:first_test], args.bars, quiet=True)
    return result | score_agent(agent, kind, bars, first_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=[""], help='variants to compare, such as "Samples=64000,Band=0"')
    parser.add_argument("--arch", default="lightgts")
    parser.add_argument("--markets", nargs="+", default=[*INJECTED_KINDS, "walk", "stops"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--bars", type=int, default=60_000, help="to train on")
    parser.add_argument("--test-bars", type=int, default=30_000)
    parser.add_argument("--passes", type=int, default=0, help="train on this many random passes instead of the bars")
    parser.add_argument("--online", type=int, default=0, help="bars of StudyOnline between training and test")
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    args = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        for settings in args.settings:
            jobs, fractions = list(itertools.product([args], [settings], args.markets, args.seeds)), []
            for (*_, kind, seed), result in zip(jobs, pool.imap(run_task, jobs), strict=True):
                print(f"{kind:9} seed {seed}", *(f"{name} {value:5.2f}" for name, value in result.items()), flush=True)
                fractions += [result["points"] / result["reference"]] if kind in INJECTED_KINDS else []
            if fractions:
                print(f"{args.arch} {settings}: {statistics.mean(fractions):.0%} of the reference strategy", flush=True)


if __name__ == "__main__":
    main()
