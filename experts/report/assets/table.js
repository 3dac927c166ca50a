"use strict";
// The sortable, paginated table of one account's trades.

const PAGE_SIZE = 10;

class TradeTable {
  // onSelect(index) is called when the user selects a trade.
  constructor(closeReasons, onSelect) {
    Object.assign(this, { closeReasons, onSelect, sortKey: "close_time", direction: 1, element: getElement("trades") });
    this.headers = [...this.element.querySelectorAll("th")];
    for (const header of this.headers) header.querySelector("button").onclick = () => this.toggleSort(header.dataset.key);
    for (const button of this.element.querySelectorAll("nav button")) button.onclick = () => this.showPage(this.pageIndex + +button.value);
  }

  setTrades(trades, digits) {
    Object.assign(this, { trades, digits, selectedTrade: -1 });
    this.sortTrades();
  }

  toggleSort(sortKey) {
    Object.assign(this, { sortKey, direction: sortKey === this.sortKey ? -this.direction : 1 });
    this.sortTrades();
  }

  sortTrades() {
    const values = this.trades[this.sortKey], { direction } = this;
    this.order = Array.from(values.keys()).sort((a, b) => direction * (values[a] - values[b]));
    for (const header of this.headers) {
      header.ariaSort = header.dataset.key !== this.sortKey ? "none" : direction > 0 ? "ascending" : "descending";
    }
    this.showPage(0);
  }

  highlightTrade(index) {
    this.selectedTrade = index;
    this.showPage(Math.floor(this.order.indexOf(index) / PAGE_SIZE));
  }

  showPage(pageIndex) {
    const tradeCount = this.order.length;
    this.pageIndex = clamp(pageIndex, 0, Math.ceil(tradeCount / PAGE_SIZE) - 1);
    const start = this.pageIndex * PAGE_SIZE, indices = this.order.slice(start, start + PAGE_SIZE);
    this.element.querySelector("tbody").replaceChildren(...indices.map((index) => this.createRow(index)));
    this.element.querySelector("nav span").textContent = tradeCount
      ? `${formatNumber(start + 1, 0)} to ${formatNumber(start + indices.length, 0)} of ${formatNumber(tradeCount, 0)}`
      : "No trades on this account";
  }

  createRow(index) {
    const { trades, digits } = this, profit = trades.profit[index];
    const row = createElement("tr", "", index === this.selectedTrade ? "selected" : "");
    const cells = [
      formatTime(trades.close_time[index]), trades.long[index] ? "buy" : "sell", trades.lots[index],
      trades.open_price[index].toFixed(digits), trades.close_price[index].toFixed(digits), this.closeReasons[trades.closed_by[index]],
    ].map((text) => createElement("td", text));
    row.append(createElement("td", ""), ...cells, createElement("td", formatNumber(profit), profit < 0 ? "down" : "up"));
    row.firstChild.append(createElement("button", formatTime(trades.open_time[index]), "link"));
    row.onclick = () => {
      this.selectedTrade = index;
      for (const sibling of row.parentNode.children) sibling.classList.toggle("selected", sibling === row);
      this.onSelect(index);
    };
    return row;
  }
}
