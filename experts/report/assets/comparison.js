"use strict";
// Builds the chart of comparison.html.

async function main() {
  const { time, series } = await loadPageData();
  const chart = new LineChart("profits", new RowAxis(time.length, (row) => formatTime(time[row])), series);
  await chart.axis.attachCharts();
  document.body.dataset.ready = "";
}

main();
