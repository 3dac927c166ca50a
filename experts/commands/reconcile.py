"""`neuronet reconcile`: explain how a run of the Strategy Tester differs from the same run in the simulator."""

import argparse

from experts.commands.flags import add_bar_flags, add_device_flag, load_bars, print_next_command
from experts.reconcile.comparison import Reconciliation, StepResult, reconcile_run
from experts.reconcile.tester_report import StrategyTesterReport
from neuronet.errors import NeuroNetError
from trajectory.agent.model import Agent
from trajectory.bars.timeframes import format_time
from trajectory.config import read_table, reject_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", metavar="REPORT", help="the tester's report, HTML or XLSX")
    parser.add_argument("log", nargs="?", metavar="LOG", help="the expert's decision log of the same run")
    parser.add_argument("--model", metavar="FILE", help="the agent that was exported")
    add_bar_flags(parser, required=False)
    add_device_flag(parser)


def execute_command(args: argparse.Namespace) -> None:
    reject_settings(read_table(args.config), "reconcile")
    if args.start or args.end:
        raise NeuroNetError("--from and --to do not apply: the period is that of the log")
    if not args.bars and (args.symbol or args.timeframe):
        raise NeuroNetError("--symbol and --timeframe apply only to --bars")
    result = reconcile_run(
        args.report,
        args.log,
        Agent.load(args.model, args.device) if args.model else None,
        load_bars(args)[0] if args.bars else None,
        terms=read_table(args.config, "terms"),
        bar_files=tuple(args.bars or ()),
        spread=args.spread,
    )
    print("\n".join([*_format_report(result.report), *_format_comparison(result)]))
    if args.log:
        print_next_command("trade", "--model", args.model or "FILE")
    else:
        print_next_command("reconcile", args.report, "LOG", "--model", "FILE", "--bars", "FILE")


def _format_money(amount: float, report: StrategyTesterReport) -> str:
    return f"{amount + 0.0:,.2f} {report.currency}".strip()


def _format_report(report: StrategyTesterReport) -> list[str]:
    deals = report.deals
    if not deals:
        return [f"Tester: no deals; deposit {_format_money(report.deposit, report)}."]
    symbols = ", ".join(sorted({deal.symbol for deal in deals}))
    commission = sum(deal.commission for deal in deals) + report.other_charges
    return [
        f"Tester: {len(deals):,} deals ({sum(not deal.entry for deal in deals):,} trades) in {symbols}, "
        f"{format_time(deals[0].time)} to {format_time(deals[-1].time)}.",
        f"Net profit {_format_money(report.net_profit, report)} on a deposit of {report.deposit:,.2f}, including "
        f"commission {commission + 0.0:,.2f} and swap {sum(deal.swap for deal in deals) + 0.0:,.2f}.",
    ]


def _format_step(label: str, step: StepResult | None, flag: str) -> str:
    if step is None:
        return f"{label}: not compared; give {flag}."
    if not step.different_count:
        return f"{label}: all {step.compared_count:,} agree."
    return f"{label}: {step.different_count:,} of {step.compared_count:,} differ. First, {step.first_difference}."


def _format_comparison(result: Reconciliation) -> list[str]:
    report, deals, replay = result.report, result.deals, result.replay
    if deals is None or replay is None:
        return []
    lines = ["", _format_step("Bars", result.bars, "--bars"), _format_step("Actions", result.actions, "--model")]
    if deals.first_volume_difference:
        lines.append(f"Deals: the first that differs is the {deals.first_volume_difference}.")
    else:
        lines.append("Deals: all agree in bar, side and volume.")
    if deals.first_price_difference:
        lines.append(f"Prices: the first that differs is the {deals.first_price_difference}.")
    amounts = {
        "Simulator, with the logged actions": replay.net_profit,
        "  prices": deals.prices,
        "  commission": deals.commission,
        "  swap": deals.swap,
        "  unmatched deals": deals.unmatched,
        "Tester": report.net_profit,
    } | ({"Test, with the model's own actions": result.test.net_profit} if result.test else {})
    lines += ["", *(f"{label:<36}{_format_money(amount, report):>20}" for label, amount in amounts.items())]
    return [*lines, "", replay.cost_note]
