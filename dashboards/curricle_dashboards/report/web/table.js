// A table that sorts, pages and prints, with its terms explained and the command that makes it.

import DataTable from "datatables";
import { h, quiet } from "dom.js";
import { printable } from "format.js";
import { later } from "schedule.js";
import { among } from "state.js";
import { study } from "study.js";
import { csv, latex, tabbed } from "writers.js";

const PAGE_ROWS = 50;
const PAPER_ROWS = 1000;
const PAPER_WIDTH = 700;
const PROSE = ["troubles", "pooled", "also_differs"];
const FORMATS = { CSV: [csv, "csv"], LaTeX: [latex, "tex"] };
const TERMS = new Map(Object.entries(study.terms));
const drawn = [];

/** Returns a cell with no interval. */
export const plain = (value) => [value ?? null, null, null, String(value ?? "")];

function copy(text) {
  // The newer `navigator.clipboard` is refused in MLflow's frame.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill, { once: true });
  return document.execCommand("copy");
}

function download(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function buttons(title, columns, sorted) {
  const status = h("small", { role: "status" });
  const button = (text, act) => h("button", { type: "button", onclick: () => (status.textContent = act()) }, text);
  const copying = (write) => () => (copy(write(columns, sorted())) ? "Copied." : "The browser refused to copy.");
  const saving = ([write, suffix]) => () => {
    download(write(columns, sorted()), `${title.toLowerCase().replace(/\W+/g, "_").replace(/^_|_$/g, "")}.${suffix}`);
    return window === top ? "" : "If no file came, this frame forbids downloads: copy the table instead.";
  };
  const formats = Object.entries(FORMATS);
  return [
    button("Copy", copying(tabbed)),
    formats.map(([name, [write]]) => button(`Copy ${name}`, copying(write))),
    formats.map(([name, format]) => button(`Download ${name}`, saving(format))),
    status,
  ];
}

function definition({ name, numeric }, place) {
  const render = (row, purpose) => {
    const [value, , , text, interval, bold] = row.cells[place];
    if (purpose !== "display") return numeric ? value ?? -Infinity : text;
    return h("span", null, bold ? h("b", null, text) : printable(text), interval && [" ", h("small", null, interval)]);
  };
  const orderSequence = numeric ? ["desc", "asc", ""] : ["asc", "desc", ""];
  return { data: null, render, orderSequence, type: numeric ? "num" : "string", className: numeric ? "number" : PROSE.includes(name) ? "prose" : "" };
}

function mount(holder, columns, rows, link) {
  const head = columns.map(({ name }) => h("th", { title: TERMS.get(name) }, name));
  const element = h("table", null, h("thead", null, h("tr", null, h("th", { class: "trials-link" }), head)));
  const render = (row, purpose) => (purpose === "display" ? h("a", { href: row.href() }, link) : "");
  const long = rows.length > PAGE_ROWS;
  holder.replaceChildren(element);
  return new DataTable(element, {
    data: rows, columns: [{ data: null, orderable: false, type: "string", className: "trials-link", render }, ...columns.map(definition)],
    order: [], autoWidth: false, searching: false, paging: long, pageLength: PAGE_ROWS,
    layout: { topStart: null, topEnd: null, bottomStart: long ? "info" : null, bottomEnd: long ? "paging" : null },
    language: { info: "Rows _START_ to _END_ of _TOTAL_. Copies and downloads have them all." },
  });
}

function terms(columns, rows) {
  const on = columns.findIndex(({ name }) => name === "on");
  const names = new Set([...columns.map(({ name }) => name), ...(on < 0 ? [] : rows.map((row) => row.cells[on][3]))]);
  return h("dl", { class: "terms" }, [...names].filter((name) => TERMS.has(name)).map((name) => [h("dt", null, name), h("dd", null, TERMS.get(name))]));
}

/**
 * Returns a section with a table, less the columns that are empty in every row.
 *
 * `rows()` is called when it is drawn. Each row has `cells`, as `writers.js` takes them, and `href()`, its trials.
 */
export function table({ title, note, command, link = "trials", ...whole }) {
  const heading = h("div", { class: "heading" }, h("h3", null, title));
  const holder = h("div", { class: "undrawn" });
  later(holder, () => {
    const all = whole.rows();
    holder.className = "";
    if (!all.length) return holder.append(quiet("No row agrees with the pickers."));
    const kept = whole.columns.map((_, place) => all.some((row) => row.cells[place][3]));
    const bare = among("intervals", ["shown", "hidden"]) === "hidden";
    const shown = (cell) => (bare && cell[4] ? cell.with(4, "") : cell);
    const columns = whole.columns.filter((_, place) => kept[place]);
    const rows = all.map(({ cells, href }) => ({ href, cells: cells.filter((_, place) => kept[place]).map(shown) }));
    const api = mount(holder, columns, rows, link);
    heading.append(...buttons(title, columns, () => api.rows({ order: "applied" }).data().toArray().map((row) => row.cells)).flat());
    holder.after(terms(columns, rows));
    drawn.push(api);
  });
  return h("section", null, heading, note && quiet(note), holder, quiet("Made by ", h("code", null, command)));
}

/** Shows every row and shrinks wide tables to fit on paper, or undoes that. */
export function fitToPaper(printing) {
  document.body.classList.toggle("paper", printing);
  for (const api of drawn) {
    const { style } = api.table().node();
    api.page.len(printing ? PAPER_ROWS : PAGE_ROWS).draw();
    Object.assign(style, { zoom: "", width: "min-content" });
    Object.assign(style, { zoom: printing ? Math.min(1, PAPER_WIDTH / api.table().node().offsetWidth) : "", width: "" });
  }
}

/** Frees the tables of the view that is being left. */
export const forgetTables = () => drawn.splice(0).forEach((api) => api.destroy(true));
