"use strict";
// Decoding and formatting of the data that is embedded in the page.

const getElement = (id) => document.getElementById(id);
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
const formatTime = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");
const formatNumber = (value, digits = 2) =>
  (value || 0).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Return the index of the last element of the sorted `values` that is at most `limit`, or -1.
function findLastAtMost(values, limit) {
  let low = -1, high = values.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (values[middle] <= limit) low = middle; else high = middle - 1;
  }
  return low;
}

// The inverse of ColumnEncoder.add_column: byte planes of zigzag-encoded differences.
function decodeColumn(bytes, { offset, length, planes, first, scale }) {
  const values = new Float64Array(length);
  for (let i = 0, sum = first; i < length; i++) {
    let code = 0;
    for (let plane = planes - 1; plane >= 0; plane--) code = code * 256 + bytes[offset + plane * length + i];
    sum += code % 2 ? -(code + 1) / 2 : code / 2;
    values[i] = sum / scale;
  }
  return values;
}

// Return the page's JSON data, with each column descriptor replaced by a Float64Array.
async function loadPageData() {
  const compressed = await fetch(`data:;base64,${getElement("columns").textContent}`);
  const stream = compressed.body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const decode = (_, value) => (value?.planes === undefined ? value : decodeColumn(bytes, value));
  return JSON.parse(getElement("data").textContent, decode);
}
