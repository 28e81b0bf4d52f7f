// Numbers and text as `curricle export` prints them.

import { study } from "study.js";

const THOUSANDS = new Intl.NumberFormat("en");
const CONTROL = new RegExp(study.text.control, "g");

/** Returns text with a replacement character for each control code and bidirectional override. */
export const printable = (text) => text.replace(CONTROL, "\ufffd");

export const scaled = (value, unit) => (unit === "rate" ? 100 * value : value);

/** Returns a rate in percent or a length in tokens with one decimal, and anything else with four digits. */
export function number(value, unit) {
  if (unit !== "rate" && unit !== "tokens") return String(Number(value.toPrecision(4)));
  const shown = scaled(value, unit);
  // Python rounds an exact half, such as 6.25, to the even digit.
  const even = Math.abs(shown % 1) === 0.25 ? Math.trunc(shown * 10) / 10 : shown;
  return even.toFixed(1).replace(/^-0\.0$/, "0.0");
}

export const interval = (low, high, unit) => `[${number(low, unit)}, ${number(high, unit)}]`;

export const counted = (count, noun) => `${THOUSANDS.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Returns a measure's title to begin a heading. One that is a name, such as pass@4, keeps its spelling. */
export const headed = ({ name, title }) => (title === name || name.includes("@") ? title : title[0].toUpperCase() + title.slice(1));
