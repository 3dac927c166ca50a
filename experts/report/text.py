"""A report as text, under MetaTrader's labels, for the console and the page."""

import string
from collections.abc import Sequence
from typing import Any

from experts.report.metrics import JsonObject

SYNTHETIC_NOTICE = "Synthetic data: this shows whether the agent can learn, and says nothing about real markets."
METRIC_GROUPS = {
    "Result": {
        "Total net profit": "{net_profit}",
        "Gross profit": "{gross_profit}",
        "Gross loss": "{gross_loss}",
        "Profit factor": "{profit_factor}",
        "Expected payoff": "{expected_payoff}",
        "Recovery factor": "{recovery_factor}",
        "Sharpe ratio": "{sharpe_ratio}",
        "Daily Sharpe": "{daily_sharpe}",
        "AHPR": "{ahpr:growth}",
        "GHPR": "{ghpr:growth}",
        "LR correlation": "{lr_correlation}",
        "LR standard error": "{lr_standard_error}",
        "Z-score": "{z_score} ({z_score_percent:%})",
        "Initial deposit": "{deposit}",
        "Bars": "{bars}",
    },
    "Risk": {
        **{
            f"{curve_name.title()} drawdown {measure}": template.replace("#", f"{curve_name}_drawdown_{measure}")
            for curve_name in ("balance", "equity")
            for measure, template in (
                ("absolute", "{#}"),
                ("maximal", "{#} ({#_percent:%})"),
                ("relative", "{#_percent:%} ({#})"),
            )
        },
        "Margin level": "{margin_level:%}",
        "Correlation (profits, MFE)": "{correlation_profit_mfe}",
        "Correlation (profits, MAE)": "{correlation_profit_mae}",
        "Correlation (MFE, MAE)": "{correlation_mfe_mae}",
        "Minimal holding time": "{holding_seconds_minimal:duration}",
        "Maximal holding time": "{holding_seconds_maximal:duration}",
        "Average holding time": "{holding_seconds_average:duration}",
        "Lots traded": "{lots_traded}",
        "Total deals": "{deals}",
    },
    "Trades": {
        "Total trades": "{trades}",
        "Long trades (won)": "{long_trades} ({long_won_percent:%})",
        "Short trades (won)": "{short_trades} ({short_won_percent:%})",
        "Profit trades": "{profit_trades} ({profit_trades_percent:%})",
        "Loss trades": "{loss_trades} ({loss_trades_percent:%})",
        "Largest profit trade": "{largest_profit_trade}",
        "Largest loss trade": "{largest_loss_trade}",
        "Average profit trade": "{average_profit_trade}",
        "Average loss trade": "{average_loss_trade}",
        "Maximum consecutive wins": "{maximum_consecutive_wins} ({maximum_consecutive_wins_money})",
        "Maximum consecutive losses": "{maximum_consecutive_losses} ({maximum_consecutive_losses_money})",
        "Maximal consecutive profit": "{maximal_consecutive_profit} ({maximal_consecutive_profit_count})",
        "Maximal consecutive loss": "{maximal_consecutive_loss} ({maximal_consecutive_loss_count})",
        "Average consecutive wins": "{average_consecutive_wins}",
        "Average consecutive losses": "{average_consecutive_losses}",
    },
}
CONSOLE_METRICS = (
    "Total net profit", "Profit factor", "Expected payoff", "Recovery factor", "Sharpe ratio", "Daily Sharpe",
    "Balance drawdown maximal", "Equity drawdown maximal", "Equity drawdown relative",
    "Total trades", "Long trades (won)", "Short trades (won)",
)  # fmt: skip


def format_number(value: float | None, style: str = "") -> str:
    """`style` is "duration" (seconds), "growth" (a factor), or a suffix such as "%"."""
    if value is None:
        return "n/a"
    if style == "duration":
        return f"{value // 3600:.0f}:{value // 60 % 60:02.0f}:{value % 60:02.0f}"
    if style == "growth":
        return f"{value:.4f} ({100 * (value - 1):z.2f}%)"
    return (f"{value:,}" if isinstance(value, int) else f"{value:z,.2f}") + style


def format_value(value: object) -> str:
    """Format a JSON value of a report's metadata on one line."""
    if isinstance(value, dict):
        return ", ".join(f"{name} = {format_value(item)}" for name, item in value.items() if item not in (None, ""))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else str(value)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line per row, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


class _MetricFormatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return format_number(value, format_spec)


def format_metrics(report: JsonObject) -> dict[str, dict[str, str]]:
    formatter = _MetricFormatter()
    return {
        group: {label: formatter.vformat(text, (), report).removesuffix(" (n/a)") for label, text in templates.items()}
        for group, templates in METRIC_GROUPS.items()
    }


def format_heading(report: JsonObject) -> str:
    return f"{', '.join(report['symbols'])} {report['timeframe']}, {report['first']} to {report['last']}".strip()


def select_predictability(report: JsonObject) -> dict[str, JsonObject]:
    """Return the `predictability` of each symbol's last fold, under a label that is empty for a single run."""
    last_runs = {run["symbols"][0]: run for run in sorted(report["runs"], key=lambda run: (run["fold"], -run["seed"]))}
    return {
        f"{symbol} fold {run['fold']}".strip() if len(report["runs"]) > 1 else "": run["predictability"]
        for symbol, run in last_runs.items()
        if run["predictability"]
    }


def format_findings(report: JsonObject) -> list[str]:
    """Return the sentences that say what the test found, and what it could have found."""
    edge = report["detectable_edge"]
    points = ", ".join(
        f"{points:.3g} points per bar" + (f" of {symbol}" if len(report["symbols"]) > 1 else "")
        for symbol, points in edge["points_per_bar"].items()
    )
    findings = [
        f"{label}: {row['text']}" if label else row["text"] for label, row in select_predictability(report).items()
    ]
    return [
        *findings,
        f"Smallest detectable edge ({edge['power']:.0%} power): an annual Sharpe ratio of {edge['sharpe_ratio']:.2f}, "
        f"or {points} ({format_number(edge['net_profit'])} {report['currency']}) with a full position on every bar.",
    ]


def _format_variants(variants: JsonObject) -> list[str]:
    rows = [
        (name, format_number(row["net_profit"]), f"{row['p_value']:.2g}", "yes" if row["edge"] else "no")
        for name, row in variants.items()
    ]
    return [*format_table([("Architecture", "Net profit", "p", "Edge"), *rows]), ""]


def printed_summary(report: JsonObject) -> str:
    """Return the console summary of `report`, which ends with the verdict."""
    metrics = {label: text for rows in format_metrics(report).values() for label, text in rows.items()}
    lines, metadata = [], report["facts"]
    if isinstance(metadata.get("variants"), dict):
        lines += [*_format_variants(metadata["variants"]), f"The lowest p-value is that of {metadata['architecture']}:"]
    lines += [format_heading(report), *([SYNTHETIC_NOTICE] if report["synthetic"] else [])]
    account_count = len({(run["seed"], *run["symbols"]) for run in report["runs"]})
    accounts = f" on {account_count} accounts, one for each seed and symbol" if account_count > 1 else ""
    lines += [f"Deposit {format_number(report['deposit'])} {report['currency']}{accounts}.", report["cost_note"], ""]
    if report["trades"]:
        lines += [*format_table([(label, metrics[label]) for label in CONSOLE_METRICS]), ""]
    header = ("Net profit at", *(f"{factor} costs" for factor in report["comparison"]["agent"]["net_profit"]))
    rows = [(name, *map(format_number, row["net_profit"].values())) for name, row in report["comparison"].items()]
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in report["reasons"].items() if count)
    lines += [*format_table([header, *rows]), "", f"Decisions: {reasons}."]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    if "detectable_edge" in report:  # absent from a report.json of version 0.1
        lines += [*format_findings(report), *filter(None, [report["no_trade"]])]
    return "\n".join([*lines, report["verdict"]["text"]])
