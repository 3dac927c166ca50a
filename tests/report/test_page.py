"""The pages in Chromium, offline."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from experts.report import chart_data, write_report
from experts.report.comparison import compare_reports
from tests.report.runs import START_INDEX, build_reference_run, build_run
from trajectory.synthetic import synthetic_market

MARKUP = "</script><b id='injected'>"
BARS = synthetic_market("walk", 0, 900)
RANDOM_FRACTIONS = np.random.default_rng(0).uniform(-1, 1, len(BARS))
MIN_CONTRAST_SCRIPT = """() => {
  const computeLuminance = (color) => color.match(/\\d+/g).slice(0, 3).reduce((sum, value, i) => {
    const channel = value / 255;
    return sum + [0.2126, 0.7152, 0.0722][i] * (channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4);
  }, 0.05);
  const backgrounds = ["body", "section"].map((tag) => computeLuminance(getComputedStyle(document.querySelector(tag)).backgroundColor));
  const colors = new Set([...document.querySelectorAll("main *")].map((element) => getComputedStyle(element).color));
  return Math.min(...[...colors].map(computeLuminance).flatMap((a) => backgrounds.map((b) => Math.max(a / b, b / a))));
}"""  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Fails the test if a page throws or logs an error or a warning."""
    errors, pages = [], []

    def open_file(path, width=1280, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.set_default_timeout(15_000)
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        return page

    yield open_file
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture
def open_report(open_page, tmp_path):
    def write_and_open(runs, metadata=None, **options):
        report = write_report(tmp_path, runs, metadata or {})
        return open_page(tmp_path / "report.html", **options), report

    return write_and_open


def get_view(page):
    return page.evaluate("[axis.firstRow, axis.lastRow]")


def test_charts_share_one_range_and_follow_the_mouse(open_report):
    run = build_reference_run("momentum", 1, 3000)
    (page, _), bars = open_report([run]), run.symbol_runs[0].traded_bars
    assert f"Equity {run.equity[-1]:,.2f}" in page.inner_text("#equity figcaption")
    page.click("#equity button[aria-label='Zoom in']")
    assert page.evaluate("charts.candles.plot.x_range.end - charts.baselines.plot.x_range.start") == len(bars) / 2
    page.click("#drawdown .plot")
    page.wait_for_function("() => axis.span < 100")
    page.hover("#candles .plot")
    row = page.evaluate("axis.cursor")
    assert f"Equity {run.equity[row]:,.2f}" in page.inner_text("#equity figcaption")
    assert f"H {bars.high[row]:.5f} L {bars.low[row]:.5f}" in page.inner_text("#candles figcaption")
    first_row, last_row = get_view(page)
    assert page.evaluate("charts.candles.sources.wicks.data.y1") == pytest.approx(bars.high[first_row : last_row + 1])
    page.drag_and_drop("#candles .plot", "#candles .plot", target_position={"x": 100, "y": 100}, steps=4)
    assert get_view(page)[0] > first_row + 15

    page.click("#show-drawdown")
    depth = np.maximum.accumulate(np.maximum(run.equity, run.deposit)) - run.equity
    assert get_view(page)[0] < depth.argmax() <= get_view(page)[1] < get_view(page)[0] + len(bars) / 2
    assert f"maximal drawdown at bar closes, {depth.max():,.2f} USD" in page.inner_text("main")


def test_trade_table_of_a_losing_run_is_sortable_and_linked(open_report):
    page, report = open_report([build_run(BARS, RANDOM_FRACTIONS.clip(0.2), spread=20)])
    trades = report.trades.reset_index()
    assert report["net_profit"] < 0
    page.click("#trades th[data-key=profit] button")
    worst = trades.loc[trades["profit"].idxmin()]
    assert page.inner_text("#trades tbody td:last-child") == f"{worst['profit']:,.2f}"
    page.click("#trades tbody tr")
    assert f"closed at {worst['close_price']:.5f}, {worst['close_time']:%Y-%m-%d %H:%M}" in page.inner_text(
        "#candle-trades"
    )

    times = report.equity.index
    open_counts = [((trades["open_time"] <= time) & (trades["close_time"] >= time)).sum() for time in times]
    page.evaluate(f"axis.showRows({np.argmax(open_counts)}, {np.argmax(open_counts)})")
    assert page.locator("#candle-trades li").count() == max(open_counts) > 3
    page.press("#candles .plot", "Enter")
    assert page.inner_text("#trades .selected td:last-child") in page.inner_text("#candle-trades li")

    hourly_profits = report["profit_by_hour"]
    assert f"Worst: {np.argmin(hourly_profits):02}:00, {min(hourly_profits):,.2f}" in page.inner_text("#hours")
    assert page.locator("#hours td:nth-child(2)").all_inner_texts() == [f"{value:z,.2f}" for value in hourly_profits]


def test_keyboard_and_theme(open_report):
    page, _ = open_report([build_run(BARS, RANDOM_FRACTIONS)], {"account": {"spread": None}, "model": None})
    for key in ("+", "+", "PageUp"):
        page.press("#equity .plot", key)
    assert get_view(page) == [200, 399]
    page.press("#equity .plot", "ArrowRight")
    assert (get_view(page), page.evaluate("axis.cursor")) == ([201, 400], 400)
    page.press("#equity .plot", "Home")
    assert get_view(page) == [0, 799]
    for scheme, line_color in (("dark", "#6ea4ff"), ("light", "#1a56c0")):
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function(f"() => charts.equity.plot.renderers.at(-1).glyph.line_color.value === '{line_color}'")
        assert page.evaluate(MIN_CONTRAST_SCRIPT) >= 4.5
    assert not {"null", "None"} & set(page.inner_text("main").replace(",", " ").split())


def test_report_without_trades_gives_the_cause_and_no_empty_chart(open_report):
    page, report = open_report([build_run(BARS, 0.0)])
    assert page.inner_text("#no-trade") == report["no_trade"]
    assert sorted(page.evaluate("Object.keys(charts)")) == ["baselines", "candles"]


def test_walk_forward_report_selects_runs_and_keeps_the_view(open_report):
    runs = [
        replace(
            build_run(bars, fraction),
            fold=fold,
            seed=seed,
            training_curves={"samples": [1, 2], "critic": [9.0, 10 * fold + seed]},
        )
        for fold, bars in ((1, BARS[:500]), (2, BARS[400:]))
        for seed, fraction in enumerate([1.0, -1.0])
    ]
    page, _ = open_report(runs)
    page.click("#runs button:has-text('fold 1 seed 1')")
    assert (get_view(page), page.input_value("#account")) == ([0, 399], "1")
    assert "loss 11.0" in page.inner_text("#training-0 figcaption")
    assert "sell" in page.inner_text("#trades tbody")
    page.select_option("#account", "0")
    assert "buy" in page.inner_text("#trades tbody")
    assert get_view(page) == [0, 399]


def test_two_symbols_on_a_small_touch_screen_keep_text_as_text(open_report):
    runs = [build_run(BARS, 0.0), replace(build_run(replace(BARS[::2], symbol=MARKUP), -1.0), seed=1)]
    runs[1].training_curves = {"samples": [1, 2, 3], MARKUP: [1.0, float("nan"), 0.5]}
    metadata = {"model": MARKUP, "settings": {"name": MARKUP}}
    page, _ = open_report(runs, metadata, width=320, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.evaluate("[...document.querySelectorAll('button')].every((button) => button.offsetHeight >= 44)")
    assert page.query_selector("#injected") is None
    assert MARKUP in page.inner_text("h1")
    page.select_option("#account", "1")
    assert "sell" in page.inner_text("#trades tbody")

    page.locator("#equity .plot").scroll_into_view_if_needed()
    y, session = page.locator("#equity .plot").bounding_box()["y"] + 80, page.context.new_cdp_session(page)
    for step, event_type in enumerate(["touchStart", *["touchMove"] * 5]):
        points = [{"id": index, "x": 130 + side * (20 + 12 * step), "y": y} for index, side in enumerate([-1, 1])]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    page.wait_for_function("() => axis.span < 0.9 * axis.rowCount")


def test_a_long_run_gets_coarser_candles(open_report, monkeypatch):
    monkeypatch.setattr(chart_data, "MAX_CANDLES", 200)
    page, _ = open_report([build_run(BARS, RANDOM_FRACTIONS)])
    assert "Trades on M5 candles" in page.inner_text("#candles h2")
    assert page.evaluate("[...charts.candles.market.high]") == pytest.approx(BARS[START_INDEX:].resample("M5").high)


def test_comparison_is_displayed_inline(open_page, tmp_path):
    reports = [write_report(tmp_path / str(side), [build_run(BARS, side)], {}) for side in (1, -1)]
    (tmp_path / "cell.html").write_text(
        compare_reports([tmp_path / "1", tmp_path / "-1"])._repr_html_(), encoding="utf-8"
    )
    caption = open_page(tmp_path / "cell.html").frames[-1].inner_text("#profits figcaption")
    assert f"-1 {100 * reports[1]['net_profit'] / reports[1]['deposit']:.2f}" in caption
    (tmp_path / "cell.html").write_text(reports[0]._repr_html_(), encoding="utf-8")
    assert reports[0]["verdict"]["text"] in open_page(tmp_path / "cell.html").frames[-1].inner_text(".verdict")


def test_a_trade_on_every_bar_takes_under_10_mb_a_year(tmp_path):
    bar_count, bars_per_year, sizes = 20_000, 372_000, []
    fractions = np.random.default_rng(0).uniform(-1, 1, bar_count + START_INDEX)
    bars = synthetic_market("walk", 0, len(fractions))
    for end_index in (START_INDEX + 1, len(bars)):
        report = write_report(tmp_path, [build_run(bars[:end_index], fractions[:end_index], spread=0)], {})
        sizes.append((tmp_path / "report.html").stat().st_size)
    assert report["trades"] > 0.8 * bar_count
    assert sizes[0] + (sizes[1] - sizes[0]) * bars_per_year / bar_count < 10e6
