// A table as text, by the rules of `curricle export`. A cell is [value, low, high, text, interval, bold].

import { study } from "study.js";

const FORMULA = new RegExp(`^${study.text.formula}`);
const TYPESET = new RegExp(study.text.typeset);

/** A spreadsheet runs a cell such as `=SUM(A1)`, unless an apostrophe makes it text. */
const inert = (value) => (typeof value === "string" && FORMULA.test(value) ? `'${value}` : String(value ?? ""));
const oneLine = (text) => text.trim().split(/\s+/).join(" ");

/** Returns CSV with all the digits, rates from 0 to 1, and the ends of each interval in columns of their own. */
export function csv(columns, rows) {
  const bounded = columns.map((_, place) => rows.some((row) => row[place][4]));
  const header = columns.flatMap(({ name }, place) => (bounded[place] ? [name, `${name}_low`, `${name}_high`] : [name]));
  const body = rows.map((row) => row.flatMap((cell, place) => cell.slice(0, bounded[place] ? 3 : 1)));
  const quote = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return [header, ...body].map((line) => `${line.map(inert).map(quote).join(",")}\n`).join("");
}

/** Returns the table as it is shown, with a line for each row and tabs between its cells. */
export function tabbed(columns, rows) {
  const text = ([value, , , shown, interval]) => {
    const line = oneLine(`${shown} ${interval ?? ""}`);
    return typeof value === "string" || interval ? inert(line) : line;
  };
  const quote = (own) => (own.startsWith('"') ? `"${own.replaceAll('"', '""')}"` : own);
  return [columns.map(({ name }) => inert(name)), ...rows.map((row) => row.map(text))].map((line) => `${line.map(quote).join("\t")}\n`).join("");
}

/** Returns a `tabular` that needs only booktabs. */
export function latex(columns, rows) {
  const code = (character) => `{[}U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}]`;
  const escape = (text) => [...oneLine(text)].map((own) => (TYPESET.test(own) ? study.text.latex[own] ?? own : code(own))).join("");
  const cell = ([, , , text, interval, bold], place) => {
    const signs = (own) => (columns[place].numeric ? own.replace(/(?<!e)-/g, () => "$-$") : own);
    const value = signs(escape(text));
    return (bold ? `\\textbf{${value}}` : value) + (interval ? ` {\\scriptsize ${signs(interval)}}` : "");
  };
  const line = (cells) => `${cells.join(" & ")} \\\\`;
  return [
    "% Needs \\usepackage{booktabs}",
    `\\begin{tabular}{${columns.map((column) => (column.numeric ? "r" : "l")).join("")}}`,
    "\\toprule", line(columns.map(({ name }) => escape(name))), "\\midrule",
    ...rows.map((row) => line(row.map(cell))),
    "\\bottomrule", "\\end{tabular}", "",
  ].join("\n");
}
