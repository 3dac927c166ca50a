"use strict";
// Builds the charts of report.html and links them to its tables. The template omits the elements that have no data.

function createCurveCharts(data, axis) {
  const charts = {};
  if (getElement("equity")) {
    const { equity, balance, drawdown } = data.curve;
    charts.equity = new LineChart("equity", axis, [{ name: "Equity", values: equity }, { name: "Balance", values: balance }]);
    charts.drawdown = new LineChart("drawdown", axis, [{ name: "Drawdown", values: drawdown, color: "down" }], (value) => `${formatNumber(value)}%`);
    const [left, right] = data.max_drawdown_rows;
    for (const chart of [charts.equity, charts.drawdown]) {
      chart.addAnnotation(new Bokeh.BoxAnnotation({ left, right, fill_alpha: 0.12, line_alpha: 0.5 }), { fill_color: "down", line_color: "down" });
    }
    getElement("show-drawdown").onclick = () => axis.showRows(left, right);
  }
  if (getElement("accounts")) charts.accounts = new LineChart("accounts", axis, data.accounts.map(({ profit }) => profit));
  charts.baselines = new LineChart("baselines", axis, data.baselines);
  for (const chart of Object.values(charts)) {
    chart.onSelect = (row) => axis.showRows(row, row, Math.min(axis.span, 80));
    for (const location of data.fold_rows) {
      chart.addAnnotation(new Bokeh.Span({ dimension: "height", location, line_dash: "dashed" }), { line_color: "muted" });
    }
  }
  return charts;
}

// Link the candles, the trade table and the account selector. Return a function that selects an account by index.
function linkTrades(data, axis, candles) {
  const selectTrade = (index) => {
    candles.selectedTrade = index;
    axis.showRows(candles.trades.open_row[index], candles.trades.close_row[index]);
    candles.figure.scrollIntoView({ block: "nearest" });
  };
  const table = getElement("trades") && new TradeTable(data.close_reasons, selectTrade);
  candles.onSelect = (row) => {
    const [index] = candles.findTrades(row, row, 1);
    if (index === undefined) return;
    candles.selectedTrade = index;
    candles.updateData();
    table.highlightTrade(index);
  };
  const selector = getElement("account");
  const selectAccount = (index) => {
    const { market, trades } = data.accounts[index], findRow = (time) => findLastAtMost(data.time, time);
    trades.open_row ??= trades.open_time.map(findRow);
    trades.close_row ??= trades.close_time.map(findRow);
    candles.setAccount(data.markets[market], trades);
    table?.setTrades(trades, data.markets[market].digits);
    if (selector) selector.value = index;
    axis.updateCharts();
  };
  selector?.addEventListener("change", () => selectAccount(+selector.value));
  return selectAccount;
}

// Create one chart per loss. Return them, and a function that shows the losses of the run with a given index.
function createTrainingCharts(data) {
  const charts = data.loss_names.map((_, index) => {
    const rowCount = Math.max(...data.runs.map(({ samples }) => samples.length));
    return new LineChart(`training-${index}`, new RowAxis(rowCount, String), [{ name: "loss", values: [] }], (value) => value.toPrecision(3));
  });
  const selectRun = (runIndex) => {
    const { samples, losses } = data.runs[runIndex];
    charts.forEach((chart, index) => {
      chart.series[0].values = losses[index];
      chart.axis.formatRow = (row) => (row < samples.length ? `${formatNumber(samples[row], 0)} samples` : "");
      chart.axis.setView(samples.length / 2, samples.length);
    });
    if (getElement("training-run")) getElement("training-run").value = runIndex;
  };
  getElement("training-run")?.addEventListener("change", ({ target }) => selectRun(+target.value));
  selectRun(data.runs.length - 1);
  return [charts, selectRun];
}

async function main() {
  const data = await loadPageData();
  const axis = (window.axis = new RowAxis(data.time.length, (row) => formatTime(data.time[row])));
  const charts = (window.charts = { ...createCurveCharts(data, axis), candles: new CandleChart("candles", axis) });
  const selectAccount = linkTrades(data, axis, charts.candles);
  selectAccount(0);
  const [trainingCharts, selectRun] = createTrainingCharts(data);
  for (const button of document.querySelectorAll("#runs button")) {
    button.onclick = () => {
      const { account, first_row, last_row } = data.runs[button.value];
      selectAccount(account);
      selectRun(+button.value);
      axis.setView((first_row + last_row) / 2, last_row - first_row + 1);
      charts.candles.figure.scrollIntoView({ block: "nearest" });
    };
  }
  addEventListener("resize", () => axis.updateCharts());
  await axis.attachCharts();
  document.body.dataset.ready = "";
  await Promise.all(trainingCharts.map((chart) => chart.axis.attachCharts()));
}

main();
