"use strict";
// BokehJS plots over a shared row axis. Rows are evenly spaced, so closed markets leave no gap.
// Each plot receives only the visible rows, aggregated to its width, so drawing time is independent of the row count.

const LINE_COLORS = ["blue", "amber", "violet", "up", "down", "muted"];
const MIN_VISIBLE_ROWS = 10;
const MAX_VISIBLE_TRADES = 1000;
const darkThemeQuery = matchMedia("(prefers-color-scheme: dark)");
const getThemeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

function createTickFormatter(formatTick) {
  return Object.assign(new Bokeh.BasicTickFormatter(), { doFormat: (ticks) => ticks.map((tick) => formatTick(tick, ticks)) });
}

function formatValueTick(tick, ticks) {
  const step = Math.abs(ticks[1] - ticks[0]) || 1;
  return formatNumber(tick, clamp(Math.ceil(-Math.log10(step) - 1e-6), 0, 12));
}

// Call visit(start, end) for consecutive index ranges that split [first, last) into at most `maxCount` groups.
function forEachGroup(first, last, maxCount, visit) {
  const size = Math.max(1, Math.ceil((last - first) / maxCount));
  for (let i = first - (first % size); i < last; i += size) visit(Math.max(i, first), Math.min(i + size, last));
}

// The visible range and the cursor that several charts share.
class RowAxis {
  constructor(rowCount, formatRow) {
    Object.assign(this, { rowCount, formatRow, charts: [], cursor: null, frameRequest: 0 });
    const [start, end] = [-0.5, rowCount - 0.5];
    this.range = new Bokeh.Range1d({ start, end, bounds: [start, end], min_interval: Math.min(MIN_VISIBLE_ROWS, rowCount) });
    this.range.change.connect(() => {
      cancelAnimationFrame(this.frameRequest);
      this.frameRequest = requestAnimationFrame(() => this.updateCharts());
    });
  }

  get span() { return this.range.end - this.range.start; }
  get center() { return (this.range.start + this.range.end) / 2; }
  get firstRow() { return Math.max(0, Math.ceil(this.range.start)); }
  get lastRow() { return Math.min(this.rowCount - 1, Math.floor(this.range.end)); }
  get captionRow() { return this.cursor === null ? this.lastRow : clamp(this.cursor, this.firstRow, this.lastRow); }

  updateCharts() {
    for (const chart of this.charts) chart.updateData();
    this.updateCaptions();
  }

  updateCaptions() {
    for (const chart of this.charts) chart.updateCaption();
  }

  // Plots that share a range must be in one Bokeh document.
  async attachCharts() {
    for (const chart of this.charts) chart.applyTheme();
    this.updateCharts();
    const bokehDocument = new Bokeh.Document({ roots: this.charts.map(({ plot }) => plot) });
    const views = await Bokeh.embed.add_document_standalone(bokehDocument, document.body, this.charts.map(({ container }) => container));
    for (const { plot } of this.charts) views.get(plot).canvas_view.events_el.style.touchAction = "pan-y"; // a vertical swipe scrolls the page
  }

  setView(center, span) {
    span = Math.min(Math.max(span, MIN_VISIBLE_ROWS), this.rowCount);
    const start = clamp(center - span / 2, -0.5, this.rowCount - 0.5 - span);
    this.range.setv({ start, end: start + span });
    this.updateCharts();
  }

  setCursor(row) {
    this.cursor = clamp(Math.round(row), 0, this.rowCount - 1);
    this.updateCaptions();
  }

  showRows(first, last, minSpan = 80) {
    this.cursor = first;
    this.setView((first + last) / 2, Math.max(1.5 * (last - first), minSpan));
  }

  moveCursor(rowOffset) {
    const row = clamp(this.captionRow + rowOffset, 0, this.rowCount - 1);
    this.cursor = row;
    this.setView(this.center + row - clamp(row, this.firstRow, this.lastRow), this.span);
  }

  // Apply a KeyboardEvent.key, which the navigation buttons use too. Return whether the key is bound.
  handleKey(key) {
    const zoomCenter = this.cursor === null ? this.center : this.captionRow;
    const handlers = {
      "+": () => this.setView(zoomCenter, this.span / 2),
      "=": () => handlers["+"](),
      "-": () => this.setView(this.center, this.span * 2),
      Home: () => this.setView(0, this.rowCount),
      PageUp: () => this.setView(this.center - this.span / 2, this.span),
      PageDown: () => this.setView(this.center + this.span / 2, this.span),
      ArrowLeft: () => this.moveCursor(-Math.ceil(this.span / 200)),
      ArrowRight: () => this.moveCursor(Math.ceil(this.span / 200)),
    };
    handlers[key]?.();
    return key in handlers;
  }
}

// Subclasses implement updateData() and describeRow(row), which returns [text, color name] pairs.
class Chart {
  constructor(id, axis) {
    Object.assign(this, { axis, figure: getElement(id), colorBindings: [] });
    this.container = this.figure.querySelector(".plot");
    const wheelZoom = new Bokeh.WheelZoomTool({ dimensions: "width", modifiers: { ctrl: true } });
    const plot = (this.plot = Bokeh.Plotting.figure({
      x_range: axis.range, y_range: new Bokeh.Range1d({ start: 0, end: 1 }), y_axis_location: "right",
      tools: [new Bokeh.PanTool({ dimensions: "width" }), wheelZoom], active_scroll: wheelZoom, toolbar_location: null,
      sizing_mode: "stretch_both", min_border_right: 66, min_border_left: 0, outline_line_color: null,
      background_fill_color: null, border_fill_color: null, lod_threshold: null, context_menu: null,
    }));
    const [xAxis, yAxis] = [plot.xaxes[0], plot.yaxes[0]];
    xAxis.ticker = new Bokeh.BasicTicker({ min_interval: 1, desired_num_ticks: 6 });
    xAxis.formatter = createTickFormatter((row) => axis.formatRow(clamp(row, 0, axis.rowCount - 1)).replace(" ", "\n"));
    xAxis.major_label_policy = new Bokeh.NoOverlap({ min_distance: 12 });
    yAxis.formatter = createTickFormatter(formatValueTick);
    yAxis.ticker.desired_num_ticks = 4;
    for (const model of [xAxis, yAxis]) {
      model.setv({ minor_tick_line_color: null, major_tick_line_color: null, axis_line_color: null });
      this.bindColors(model, { major_label_text_color: "muted" });
    }
    plot.xgrids[0].visible = false;
    this.bindColors(plot.ygrids[0], { grid_line_color: "line" });
    this.cursorLine = this.addAnnotation(new Bokeh.Span({ dimension: "height", location: 0 }), { line_color: "muted" });

    plot.on_event("mousemove", ({ x }) => Number.isFinite(x) && axis.setCursor(x));
    plot.on_event("tap", ({ x }) => Number.isFinite(x) && this.selectRow(x));
    // Without Ctrl the wheel scrolls the page.
    this.container.addEventListener("wheel", (event) => event.ctrlKey || event.stopPropagation(), { capture: true, passive: true });
    this.container.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "Enter") this.selectRow(axis.captionRow);
      else if (axis.handleKey(event.key)) event.preventDefault();
    });
    for (const button of this.figure.querySelectorAll("nav button")) button.onclick = () => axis.handleKey(button.value);
    darkThemeQuery.addEventListener("change", () => this.applyTheme());
    axis.charts.push(this);
  }

  // `colorNames` maps properties of `model` to CSS variables.
  bindColors(model, colorNames) {
    this.colorBindings.push([model, colorNames]);
  }

  applyTheme() {
    for (const [model, colorNames] of this.colorBindings) {
      for (const [property, name] of Object.entries(colorNames)) model[property] = getThemeColor(name);
    }
  }

  addAnnotation(annotation, colorNames) {
    this.plot.add_layout(annotation);
    this.bindColors(annotation, colorNames);
    return annotation;
  }

  // Add a glyph whose `fields` are columns of the same name, and return its data source.
  addGlyph(GlyphType, fields, colorNames, properties = {}) {
    const source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(fields.map((field) => [field, []])) });
    const glyph = new GlyphType({ ...Object.fromEntries(fields.map((field) => [field, { field }])), ...properties });
    this.plot.add_glyph(glyph, source);
    this.bindColors(glyph, colorNames);
    return source;
  }

  setValueRange(min, max) {
    if (!(min <= max)) return;
    const padding = 0.06 * (max - min) || 1e-3 * Math.abs(max) || 1;
    this.plot.y_range.setv({ start: min - padding, end: max + padding });
  }

  selectRow(row) {
    this.axis.setCursor(row);
    this.onSelect?.(this.axis.cursor);
  }

  updateCaption() {
    const row = this.axis.captionRow, parts = [[this.axis.formatRow(row), "muted"], ...this.describeRow(row)];
    this.cursorLine.setv({ location: row, visible: this.axis.cursor !== null });
    this.figure.querySelector("figcaption").replaceChildren(...parts.map(([text, color]) => createElement("span", text, color)));
  }
}

class LineChart extends Chart {
  // series: [{name, values, rows?, color?}]. Without `rows`, `values` has one element per row.
  constructor(id, axis, series, formatValue = formatNumber) {
    super(id, axis);
    this.formatValue = formatValue;
    this.series = series.map((line, index) => ({ color: LINE_COLORS[index % LINE_COLORS.length], ...line }));
    for (const line of this.series.toReversed()) {
      line.source = this.addGlyph(Bokeh.Line, ["x", "y"], { line_color: line.color }, { line_width: 1.5, line_join: "round" });
    }
  }

  updateData() {
    let min = Infinity, max = -Infinity;
    for (const { rows, values, source } of this.series) {
      const findIndex = (row) => (rows ? findLastAtMost(rows, row) : row), x = [], y = [];
      const first = Math.max(findIndex(this.axis.firstRow) - 1, 0), last = Math.min(findIndex(this.axis.lastRow) + 2, values.length);
      forEachGroup(first, last, this.container.clientWidth || 1, (start, end) => {
        let lowIndex = start, highIndex = start;
        for (let i = start + 1; i < end; i++) {
          if (values[i] < values[lowIndex]) lowIndex = i;
          if (values[i] > values[highIndex]) highIndex = i;
        }
        for (const i of new Set([Math.min(lowIndex, highIndex), Math.max(lowIndex, highIndex)])) {
          x.push(rows ? rows[i] : i);
          y.push(values[i] ?? NaN);
        }
      });
      for (const value of y.filter(Number.isFinite)) [min, max] = [Math.min(min, value), Math.max(max, value)];
      source.data = { x, y };
    }
    this.setValueRange(min, max);
  }

  describeRow(row) {
    return this.series.map(({ name, rows, values, color }) => {
      const value = values[rows ? findLastAtMost(rows, row) : row];
      return [`${name} ${Number.isFinite(value) ? this.formatValue(value) : "n/a"}`, color];
    });
  }
}

class CandleChart extends Chart {
  constructor(id, axis) {
    super(id, axis);
    const segmentFields = ["x0", "y0", "x1", "y1"], bodyFields = ["x", "width", "bottom", "top"];
    const addMarkers = (marker, color) => this.addGlyph(Bokeh.Scatter, ["x", "y"], { fill_color: color }, { marker, size: 10, line_color: null });
    this.sources = {
      wicks: this.addGlyph(Bokeh.Segment, segmentFields, { line_color: "muted" }),
      rising: this.addGlyph(Bokeh.VBar, bodyFields, { line_color: "muted", fill_color: "paper" }),
      falling: this.addGlyph(Bokeh.VBar, bodyFields, { line_color: "muted", fill_color: "muted" }),
      selected: this.addGlyph(Bokeh.Segment, segmentFields, { line_color: "violet" }, { line_width: 9, line_alpha: 0.4, line_cap: "round" }),
      wins: this.addGlyph(Bokeh.Segment, segmentFields, { line_color: "up" }, { line_width: 1.5 }),
      losses: this.addGlyph(Bokeh.Segment, segmentFields, { line_color: "down" }, { line_width: 1.5 }),
      buys: addMarkers("triangle", "blue"),
      sells: addMarkers("inverted_triangle", "amber"),
    };
  }

  // `market.row`, `trades.open_row` and `trades.close_row` are rows of the axis. Trades are sorted by close time.
  setAccount(market, trades) {
    Object.assign(this, { market, trades, selectedTrade: -1 });
  }

  // Return the indices of the trades that are open on any row from `firstRow` to `lastRow`.
  findTrades(firstRow, lastRow, maxCount = Infinity) {
    const { open_row, close_row } = this.trades, indices = [];
    for (let i = findLastAtMost(close_row, firstRow - 1) + 1; i < close_row.length && indices.length < maxCount; i++) {
      if (open_row[i] <= lastRow) indices.push(i);
    }
    return indices;
  }

  updateData() {
    const { row, open, high, low, close } = this.market, { trades } = this, { firstRow, lastRow } = this.axis;
    const records = Object.fromEntries(Object.keys(this.sources).map((name) => [name, []]));
    let min = Infinity, max = -Infinity;
    const maxCandleCount = this.container.clientWidth / 5 || 1;
    forEachGroup(findLastAtMost(row, firstRow - 1) + 1, findLastAtMost(row, lastRow) + 1, maxCandleCount, (start, end) => {
      let y0 = Infinity, y1 = -Infinity;
      for (let i = start; i < end; i++) {
        y0 = Math.min(y0, low[i]);
        y1 = Math.max(y1, high[i]);
      }
      const x = (row[start] + row[end - 1]) / 2, [bottom, top] = [open[start], close[end - 1]];
      records.wicks.push({ x0: x, x1: x, y0, y1 });
      records[top > bottom ? "rising" : "falling"].push({ x, width: 0.6 * (end - start), bottom, top });
      [min, max] = [Math.min(min, y0), Math.max(max, y1)];
    });
    const indices = this.findTrades(firstRow, lastRow, MAX_VISIBLE_TRADES + 1), isOverLimit = indices.length > MAX_VISIBLE_TRADES;
    getElement("zoom-hint").hidden = !isOverLimit;
    for (const i of isOverLimit ? [] : indices) {
      const segment = { x0: trades.open_row[i], y0: trades.open_price[i], x1: trades.close_row[i], y1: trades.close_price[i] };
      records[trades.profit[i] < 0 ? "losses" : "wins"].push(segment);
      records[trades.long[i] ? "buys" : "sells"].push({ x: segment.x0, y: segment.y0 });
      if (i === this.selectedTrade) records.selected.push(segment);
    }
    for (const [name, source] of Object.entries(this.sources)) {
      source.data = Object.fromEntries(source.columns().map((field) => [field, records[name].map((record) => record[field])]));
    }
    this.setValueRange(min, max);
  }

  describeRow(row) {
    const { market } = this, index = findLastAtMost(market.row, row);
    if (market.row[index] !== row) return [["no bar", "muted"]];
    const prices = ["open", "high", "low", "close"].map((name) => `${name[0].toUpperCase()} ${market[name][index].toFixed(market.digits)}`);
    return [[prices.join(" "), "ink"]];
  }

  updateCaption() {
    super.updateCaption();
    const { trades, market: { digits } } = this, row = this.axis.captionRow;
    getElement("candle-trades").replaceChildren(...this.findTrades(row, row).map((i) => createElement(
      "li",
      `${trades.long[i] ? "buy" : "sell"} ${trades.lots[i]} at ${trades.open_price[i].toFixed(digits)}, ${formatTime(trades.open_time[i])}; ` +
        `closed at ${trades.close_price[i].toFixed(digits)}, ${formatTime(trades.close_time[i])}: ${formatNumber(trades.profit[i])}`,
      trades.profit[i] < 0 ? "down" : "up",
    )));
  }
}
