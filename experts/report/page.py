"""HTML pages that open offline: the style sheet, the scripts, BokehJS and the chart data are inlined."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import jinja2

from experts.report import text
from experts.report.chart_data import ChartDataBuilder
from experts.report.columns import ColumnEncoder
from experts.report.metrics import JsonObject
from experts.report.portfolio import Portfolio
from trajectory.bars.timeframes import DAY

ASSET_DIRECTORY = Path(__file__).with_name("assets")


@functools.cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSET_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"number": text.format_number, "value": text.format_value}
    return environment


def render_template(template_name: str, data: JsonObject, encoder: ColumnEncoder, **variables: Any) -> str:
    """Render a template of assets/. `data` reaches its scripts, and refers to the columns in `encoder`."""
    template = _create_environment().get_template(template_name)
    return template.render(
        data=data,
        columns=encoder.encode_base64(),
        bokeh_script=_read_bokeh_script(),
        read_asset=lambda name: (ASSET_DIRECTORY / name).read_text(encoding="utf-8"),
        **variables,
    )


def render_report_page(portfolio: Portfolio, report: JsonObject) -> str:
    encoder = ColumnEncoder()
    return render_template(
        "report.html",
        ChartDataBuilder(portfolio, encoder).build_data(),
        encoder,
        title=text.format_heading(report),
        report=dict(report),  # Jinja would prefer the attribute Report.trades to the key
        findings=text.format_findings(report),
        predictability=text.select_predictability(report),
        metric_groups=text.format_metrics(report),
        synthetic_notice=text.SYNTHETIC_NOTICE,
        is_intraday=portfolio.timeframe < DAY,
    )


def _read_bokeh_script() -> str:
    """Read BokehJS from the installed package, without the time that importing `bokeh.resources` takes."""
    spec = importlib.util.find_spec("bokeh")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'bokeh'", name="bokeh")
    directory = Path(spec.origin).parent / "server" / "static" / "js"
    return "\n".join((directory / name).read_text(encoding="utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js"))
