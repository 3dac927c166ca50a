"""`neuronet seal dataset | finetune | train | test | trade`. Each step imports its slow dependencies when it runs."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from experts.commands.flags import (
    add_account_flags,
    add_bar_flags,
    add_device_flag,
    get_input_flags,
    load_symbols,
    print_next_command,
)
from experts.commands.trade import add_live_flags, open_session
from experts.report import printed_summary, write_report
from experts.report.run import AccountRun, SymbolRun, account_run
from experts.report.writer import reserve_report_directory
from neuronet.errors import NeuroNetError
from neuronet.files import StrPath, lock_output
from trajectory.agent.in_sample import check_in_sample
from trajectory.backtest.market_data import MarketData, join_cost_notes
from trajectory.bars.series import format_time
from trajectory.config import apply_overrides, merge_settings, read_table, reject_settings
from trajectory.learning.checkpoints import validate_seed
from trajectory.orders.rule import default_rule
from trajectory.seal.adapter_metadata import METADATA_FILE_NAME, require_modules
from trajectory.seal.backtest import SealBacktest, backtest_strategy, skip_warm_up
from trajectory.seal.dataset import build_dataset, load_dataset, save_dataset
from trajectory.seal.decision import SealStrategy
from trajectory.seal.scorer import LlmScorer
from trajectory.seal.settings import MUTABLE_NAMES, SealSettings
from trajectory.terminal.journal import compute_file_checksum
from trajectory.terms.symbol_terms import terms_for

if TYPE_CHECKING:
    from trajectory.seal.model import SealModel

DEFAULT_BASE_MODEL = "meta-llama/Llama-3.2-3B-Instruct"
DEFAULT_DATASET_PATH = "dataset/finetune_real_mt5.jsonl"
DEFAULT_MAGIC = 770_102  # differs from that of `neuronet trade`, so that neither takes over the other's positions


def run_test(
    strategy: SealStrategy,
    markets: Sequence[MarketData],
    output_directory: StrPath | None = None,
    deposit: float | None = None,
    max_lots: float | None = None,
    in_sample: bool = False,
    metadata: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Back-test `strategy`, write the report to `output_directory` if given, and return report.json's content.

    Bars before the forward boundary are rejected unless `in_sample`. `metadata` is added to the report's.
    """
    tested_bars = [market.bars[market.start :] for market in map(skip_warm_up, markets)]
    status = check_in_sample([(0, strategy.boundary - 1)], tested_bars, in_sample)
    adapter = strategy.llm_scorer.metadata if strategy.llm_scorer else None
    run_metadata = {
        "data": [str(market.bars) for market in markets],
        "forward_boundary": format_time(strategy.boundary),
        "language_model": adapter and f"{adapter.base} + {adapter.digest}",
        "seed": strategy.model.metadata.seed if strategy.model else 0,
        "settings": strategy.settings,
        "terms": [market.terms for market in markets],
    }
    with reserve_report_directory(output_directory):
        account = _build_account_run(backtest_strategy(strategy, markets, deposit, max_lots), strategy, max_lots)
        report_metadata = (metadata or {}) | run_metadata | account.metadata
        return write_report(output_directory, [account], report_metadata, in_sample=status.is_in_sample)


def _build_account_run(result: SealBacktest, strategy: SealStrategy, max_lots: float | None) -> AccountRun:
    history, symbol_runs = result.history, []
    for market, symbol_history in zip(result.markets, history.symbols, strict=True):
        bars, start, terms = market.bars, market.start, market.terms
        baseline_rule = default_rule(bars[:start], terms, history.deposit / len(result.markets), max_lots)
        symbol_runs.append(
            SymbolRun(
                bars,
                start,
                terms,
                market.spreads[start:],
                baseline_rule.max_lots,
                symbol_history.signals,
                {},
                market.fixed_spread,
            )
        )
    account = account_run(
        symbol_runs,
        history.deposit,
        history.deals,
        history.equity,
        history.drawdown,
        history.lowest_margin_level,
        result.reason_counts,
        join_cost_notes(result.markets),
    )
    if strategy.model:
        account.metadata["state_coverage"] = result.state_coverage
        account.seed, account.training_curves = strategy.model.metadata.seed, strategy.model.metadata.curves
    account.warnings = result.warnings
    return account


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="STEP")
    step_parsers = []
    for step in (_run_dataset, _run_finetune, _run_train, _run_test, _run_trade):
        name = step.__name__.removeprefix("_run_")
        step_parsers.append(subparsers.add_parser(name, help=step.__doc__, description=step.__doc__))
        step_parsers[-1].set_defaults(step=step)
    dataset, finetune, train, test, trade = step_parsers

    for step_parser in (dataset, finetune):
        step_parser.add_argument("--dataset", default=DEFAULT_DATASET_PATH, metavar="FILE", help="default: %(default)s")
    finetune.add_argument(
        "--base", default=DEFAULT_BASE_MODEL, metavar="NAME", help="a hub name or a directory (default: %(default)s)"
    )
    finetune.add_argument("--llm", required=True, metavar="DIR", help="a new directory for the fine-tuned model")
    finetune.add_argument("--config", metavar="FILE", help="a TOML file of further settings")
    train.add_argument("--model", required=True, metavar="FILE", help="the model to write, or to resume")
    for step_parser in (test, trade):
        step_parser.add_argument("--model", metavar="FILE", help="a trained SEAL; without it the LLM decides alone")
        step_parser.add_argument("--llm", metavar="DIR", help="a fine-tuned model; without it SEAL decides alone")
        step_parser.add_argument("--ollama", metavar="ADDRESS", help="serve --llm with Ollama, as at localhost:11434")
        add_account_flags(step_parser)
    test.add_argument("--report", default="report", metavar="DIR", help="the output directory (default: report)")
    test.add_argument("--in-sample", action="store_true", help="allow bars before the forward boundary")
    trade.add_argument("--symbol", nargs="+", action="extend", help="the terminal's names; default: the model's")
    add_live_flags(trade)
    for step_parser in (dataset, train, test):
        add_bar_flags(step_parser)
    for step_parser in (dataset, finetune, train):
        step_parser.add_argument("--seed", type=int, default=0, metavar="N")
    for step_parser in (train, test, trade):
        add_device_flag(step_parser)


def execute_command(args: argparse.Namespace) -> None:
    validate_seed(getattr(args, "seed", None))
    reject_settings(read_table(args.config), "seal, which reads the [seal] table,")
    args.step(args)


def _read_settings(args: argparse.Namespace, model: "SealModel | None" = None) -> SealSettings:
    values = read_table(args.config, "seal")
    if model:
        return merge_settings(model.metadata.settings, values, MUTABLE_NAMES)
    return apply_overrides(SealSettings(), values)


def _load_market_data(
    args: argparse.Namespace, model: "SealModel | None" = None, is_test: bool = False
) -> list[MarketData]:
    """Return one element per symbol, sorted by name, so that the order of the files does not matter."""
    markets = []
    for bars, start, paths in sorted(load_symbols(args), key=lambda item: item[0].symbol):
        known_terms = model.metadata.terms[model.metadata.get_symbol_index(bars.symbol)] if model else None
        terms = terms_for(
            bars, read_table(args.config, "terms"), paths, known_terms, start if is_test else len(bars) - 1
        )
        markets.append(MarketData.from_bars(bars, start, terms, args.spread))
    return markets


def _load_strategy(args: argparse.Namespace) -> SealStrategy:
    from trajectory.seal.model import SealModel

    if args.ollama and not args.llm:
        raise NeuroNetError("--ollama requires --llm, the directory of the model to serve")
    model = SealModel.load(args.model, args.device) if args.model else None
    settings = _read_settings(args, model)
    return SealStrategy(settings, model, LlmScorer(args.llm, args.ollama, settings.llm_timeout) if args.llm else None)


def _run_dataset(args: argparse.Namespace) -> None:
    """write balanced prompts and responses from M15 bars"""
    if args.spread is not None:
        raise NeuroNetError("seal dataset makes no trades, so --spread does not apply")
    settings = _read_settings(args)
    with lock_output(args.dataset):
        series = [(market.bars, market.start) for market in _load_market_data(args)]
        examples = build_dataset(series, settings, args.seed)
        save_dataset(examples, args.dataset)
    for split in ("train", "holdout"):
        subset = [example for example in examples if example.split == split]
        up_count = sum(example.change_percent > 0 for example in subset)
        period = f"{min(example.time for example in subset)} to {max(example.label_time for example in subset)}"
        print(f"{split}: {up_count} UP and {len(subset) - up_count} DOWN, {period}")
    if len(examples) < settings.finetune_samples - 2:
        print(f"The bars hold only {len(examples)} of the {settings.finetune_samples} requested examples.")
    print(f"Forward boundary: {examples[0].boundary}\nDataset: {args.dataset}")
    config_flags = ["--config", args.config] if args.config else []
    print_next_command("seal", "finetune", "--dataset", args.dataset, "--llm", "adapter", *config_flags)


def _run_finetune(args: argparse.Namespace) -> None:
    """train a LoRA adapter on a dataset"""
    require_modules("torch", "transformers", "peft")
    settings, examples = _read_settings(args), load_dataset(args.dataset)
    from trajectory.seal.finetune import finetune_adapter

    with lock_output(Path(args.llm) / METADATA_FILE_NAME):
        metadata = finetune_adapter(examples, args.base, args.llm, settings, args.seed)
    base, tuned = metadata.base_metrics, metadata.tuned_metrics
    print(f"On {tuned.example_count} holdout examples, before and after:")
    print(f"  perplexity      {base.perplexity:8.2f} {tuned.perplexity:8.2f}")
    print(f"  replies parsed  {base.parse_rate:8.1%} {tuned.parse_rate:8.1%}")
    print(f"The adapted weights changed by {metadata.weight_change:.2%} of their norm.")
    print(f"Directions: {metadata.calibration}.\nModel: {args.llm}")
    print_next_command("seal", "test", "--llm", args.llm, "--from", metadata.boundary, "--bars", "FILE")


def _run_train(args: argparse.Namespace) -> None:
    """train SEAL on the bars before --to"""
    from trajectory.seal.train import train_seal

    settings, markets = _read_settings(args), _load_market_data(args)
    print(join_cost_notes(markets))
    metadata = train_seal(markets, args.model, settings, args.seed, args.device).metadata
    fitness = metadata.fitness[0]
    print(f"Generation {metadata.generation}, difficulty {metadata.difficulty:g}, best fitness {fitness:.1f}.")
    print(f"Signals: {metadata.calibration}.\nForward boundary: {format_time(metadata.boundary)}\nModel: {args.model}")
    start = format_time(metadata.boundary)
    print_next_command("seal", "test", "--model", args.model, *get_input_flags(args), "--from", start)


def _run_test(args: argparse.Namespace) -> None:
    """back-test SEAL, the LLM or both, and write a report"""
    strategy = _load_strategy(args)
    markets = _load_market_data(args, strategy.model, is_test=True)
    metadata = {name: Path(path).name for name, path in (("model", args.model), ("llm", args.llm)) if path}
    metadata["bar_files"] = ", ".join(Path(path).name for path in args.bars)
    report = run_test(strategy, markets, args.report, args.deposit, args.max_lots, args.in_sample, metadata)
    print(printed_summary(report))
    if (coverage := report["runs"][0].get("state_coverage")) is not None:
        print(f"States within SEAL's training range: {coverage:.1%}")
    print(f"Report: {Path(args.report) / 'report.html'}")
    if report["trades"]:
        print_next_command("export", "--signals", Path(args.report) / "signals.csv", "--out", "replay")


def _run_trade(args: argparse.Namespace) -> None:
    """run in MetaTrader 5; sends no order without --send"""
    from trajectory.seal.live import trade_strategy

    strategy = _load_strategy(args)
    symbols = args.symbol or (strategy.model.metadata.symbols if strategy.model else [])
    if not symbols or not all(symbols):
        raise NeuroNetError("the model names no symbol; pass the terminal's symbols with --symbol")
    if args.magic is None:
        args.magic = read_table(args.config, "trade").get("magic", DEFAULT_MAGIC)
    with open_session(args, symbols) as session:
        start_fields = {"model": args.model, "sha256": compute_file_checksum(Path(args.model))} if args.model else None
        trade_strategy(session, strategy, args.deposit, args.max_lots, start_fields)
