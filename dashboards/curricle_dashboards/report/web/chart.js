// The page's one chart: lines or points with intervals, drawn by Vega. Python has chosen the numbers and the looks.

import "vega";
import { h } from "dom.js";
import { later } from "schedule.js";

/** Matplotlib's markers, as paths from -1 to 1. */
const MARKERS = {
  o: "M-1,0a1,1 0 1 0 2,0a1,1 0 1 0 -2,0Z",
  s: "M-.9,-.9h1.8v1.8h-1.8Z",
  "^": "M0,-1.2L1.15,.9H-1.15Z",
  v: "M0,1.2L1.15,-.9H-1.15Z",
  D: "M0,-1.25L1.25,0L0,1.25L-1.25,0Z",
  P: "M-.4,-1.2h.8v.8h.8v.8h-.8v.8h-.8v-.8h-.8v-.8h.8Z",
  X: "M0,-.5L.65,-1.15L1.15,-.65L.5,0L1.15,.65L.65,1.15L0,.5L-.65,1.15L-1.15,.65L-.5,0L-1.15,-.65L-.65,-1.15Z",
  "*": "M0,-1.4L.35,-.45H1.35L.55,.2L.85,1.15L0,.6L-.85,1.15L-.55,.2L-1.35,-.45H-.35Z",
};
const LINE = 1.8;
const field = (name) => ({ field: name });
const x = (name) => ({ scale: "x", field: name });
const y = (name) => ({ scale: "y", field: name });
const values = (own) => Object.fromEntries(Object.entries(own).map(([name, value]) => [name, { value }]));
const mark = (type, name, data, update, more) => ({ type, name, from: { data }, encode: { update }, interactive: false, aria: false, ...more });
const bySeries = (data, inner) => ({ type: "group", from: { facet: { name: "own", data, groupby: "series" } }, marks: [inner], interactive: false });
const upright = { y: { value: 0 }, y2: { signal: "height" } };
const point = { x: x("x"), y: y("y"), shape: field("shape"), stroke: field("colour"), description: field("text"), tooltip: field("text"), cursor: { value: "pointer" } };
const pointed = { interactive: true, aria: true };

const FONT = "system-ui, sans-serif";

const MARKS = [
  mark("rect", "shade", "shades", { x: x("from"), x2: x("to"), ...upright, fill: { value: "#888" }, opacity: { value: 0.13 } }),
  bySeries("bands", mark("area", "band", "own", { x: x("x"), y: y("low"), y2: y("high"), fill: field("colour"), ...values({ opacity: 0.11 }) })),
  mark("rule", "interval", "whiskers", { x: x("x"), y: y("low"), y2: y("high"), stroke: field("colour"), ...values({ strokeWidth: 1.5 }) }),
  mark("rule", "switch", "rules", { x: x("x"), ...upright, stroke: field("colour"), description: field("text"), ...values({ strokeDash: [2, 3], strokeWidth: 1.5 }) }, { aria: true }),
  mark("text", "note", "rules", { x: x("x"), text: field("label"), ...values({ y: 8, dx: 4, fontSize: 11, font: FONT }) }),
  bySeries("lines", mark("line", "series", "own", { x: x("x"), y: y("y"), stroke: field("colour"), strokeDash: field("dashes"), ...values({ strokeWidth: LINE }) })),
  mark("symbol", "marker", "whole", { ...point, fill: field("colour"), opacity: field("opacity"), ...values({ size: 44, strokeWidth: 9, strokeOpacity: 0 }) }, pointed),
  mark("symbol", "hollow", "partial", { ...point, opacity: field("opacity"), ...values({ size: 50, fill: "#fff", strokeWidth: 1.5 }) }, pointed),
  mark("symbol", "end", "ends", { ...point, fill: field("colour"), ...values({ size: 150, strokeWidth: 0 }) }, pointed),
];

/** Returns a look as SVG needs it. Black follows the text, so that it shows in the dark. */
const styled = ({ colour, marker, dashes }) => ({
  colour: colour === "#000000" ? "currentColor" : colour,
  shape: MARKERS[marker] ?? MARKERS.X,
  dashes: dashes.map((length) => length * LINE),
});

/** Returns a look's sample for a legend. */
export function swatch(look, { line = true, hollow = false } = {}) {
  const { colour, shape, dashes } = styled(look);
  const paint = hollow ? { fill: "none", stroke: colour, "stroke-width": 0.4 } : { fill: colour };
  return h("svg", { class: "swatch", width: line ? 36 : 12, height: 12, viewBox: line ? "-18 -6 36 12" : "-6 -6 12 12" },
    line && h("path", { d: "M-18,0H18", stroke: colour, "stroke-width": LINE, "stroke-dasharray": dashes.join(" ") }),
    look.marker && h("path", { d: shape, transform: "scale(3.6)", ...paint }));
}

const tip = document.getElementById("tooltip");
export const hideTip = () => (tip.hidden = true);

function showTip(handler, event, item, text) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 310))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function rowsOf({ series, names, xDomain: [from, to], bands }) {
  const rows = { bands: [], whiskers: [], lines: [], whole: [], partial: [], ends: [] };
  const marked = series.filter((own) => own.look.marker);
  // Series stand a little apart, so that equal values do not hide one another.
  const apart = names ? 0.7 / Math.max(marked.length, 4) : (to - from) * Math.min(0.007, 0.03 / marked.length);
  series.forEach((own, place) => {
    const dense = own.points.length > 24;
    const shift = marked.includes(own) && !dense ? (marked.indexOf(own) - (marked.length - 1) / 2) * apart : 0;
    const style = { series: place, ...styled(own.look), opacity: dense ? 0 : 1 };
    const points = own.points.map((point) => ({ ...point, ...style, x: point.x + shift, text: point.describe() }));
    const add = (name, some) => rows[name].push(...some.map((point) => ({ ...point })));
    if (!names) add("lines", points);
    if (!own.look.marker) return;
    if (bands) add(names || points.length === 1 ? "whiskers" : "bands", points);
    add("whole", points.filter((point) => !point.partial));
    add("partial", points.filter((point) => point.partial));
    add("ends", (own.ends ?? []).map((end) => ({ ...end, ...style, text: end.describe(), shape: MARKERS.X })));
  });
  return rows;
}

/** Returns as many round numbers as fit on the x axis. Only epochs come in fractions. */
function roundTicks({ xDomain: [from, to], xTitle }, width) {
  const fitting = (width - 60) / (22 + 8 * String(Math.round(to)).length);
  const strides = [0.001, 0.01, 0.1, 1, 10, 100, 1000, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]);
  const stride = strides.find((own) => (own >= 1 || xTitle === "epoch") && (to - from) / own <= fitting / (own < 1 ? 1.5 : 1));
  const first = Math.ceil(from / stride);
  return Array.from({ length: Math.floor(to / stride) - first + 1 }, (_, place) => Number(((first + place) * stride).toFixed(3)));
}

function specOf(plot, width) {
  const { xDomain, yDomain, xTitle, yTitle, names, shades = [], rules = [] } = plot;
  const slant = names && 7 * Math.max(...names.map((name) => name.length)) > (width - 60) / names.length;
  const padding = { left: 52, right: 10, top: 8, bottom: slant ? 78 : 40 };
  const rows = { ...rowsOf(plot), shades, rules: rules.map((rule) => ({ ...rule, ...styled(rule.look) })) };
  const ticks = new Map(plot.ticks ?? names?.entries() ?? roundTicks(plot, width).map((tick) => [tick, tick]));
  const labels = { values: [...ticks.keys()], encode: { labels: { update: { text: { scale: "names", field: "value" } } } } };
  const fonts = { labelFont: FONT, titleFont: FONT, labelFontSize: 12, titleFontSize: 12, titleFontWeight: 400, aria: false };
  return {
    autosize: "none", padding, width: width - padding.left - padding.right, height: plot.height - padding.top - padding.bottom,
    data: Object.entries(rows).map(([name, own]) => ({ name, values: own })),
    scales: [
      { name: "x", domain: xDomain, range: "width", zero: false },
      { name: "y", domain: yDomain, range: "height", zero: false, nice: 5 },
      { name: "names", type: "ordinal", domain: [...ticks.keys()], range: [...ticks.values()] },
    ],
    axes: [
      { scale: "x", orient: "bottom", title: xTitle, ...fonts, ...labels, ...(slant && { labelAngle: -35, labelAlign: "right", labelLimit: 130 }) },
      { scale: "y", orient: "left", title: yTitle, ...fonts, tickCount: 5, format: ".5~g", grid: true, domain: false, ticks: false, labelPadding: 5 },
    ],
    marks: MARKS.filter(({ from }) => rows[from.data ?? from.facet.data].length),
  };
}

/**
 * Returns an element in which a chart is drawn once it is in the page.
 *
 * Each of `plot.series` has a `look` and `points`, each with `x`, `y`, `low`, `high`, and functions `describe` and `open`.
 * With `plot.names`, x is a place among those names and the points are not joined.
 */
export function chart(plot) {
  const element = h("div", { class: "chart", style: `--height: ${plot.height}px` });
  later(element, async (width) => {
    const options = { mode: "vega", renderer: "svg", actions: false, defaultStyle: false, hover: false, tooltip: showTip };
    const { view } = await vegaEmbed(element, specOf(plot, width), options);
    view.addEventListener("click", (event, item) => item?.datum?.open?.());
    drawn.push(view);
  });
  return element;
}

const drawn = [];

/** Frees the charts of the view that is being left. */
export const forgetCharts = () => drawn.splice(0).forEach((view) => view.finalize());
