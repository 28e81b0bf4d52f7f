// Lays settings out as charts: one axis has the colours, and every other has panels, so that nothing is averaged.

import { chart, swatch } from "chart.js";
import { h, quiet } from "dom.js";
import { among, go } from "state.js";
import { axisNames, chosen, lookOf, nameOf, narrowedTo, study, trialsAddress } from "study.js";

export const BEFORE = { name: "before training", colour: "#888888", marker: null, dashes: [3, 2] };
const UNTRAINED = { name: "untrained", colour: "#888888", marker: "X", dashes: [1, 1.5] };

/** Returns whether some settings differ on an axis that has an effect on them. */
export const varies = (settings, axis) => new Set(settings.filter((own) => !own.ignores.includes(axis)).map((own) => own.values[axis])).size > 1;

/** Returns the axes that can have the colours, with the usual choice first. */
export function colourAxes(preferred = []) {
  const labelled = study.settings.every((own) => !own.ignores.includes("label"));
  const order = [...(labelled ? ["label"] : []), ...preferred, "curriculum", "capo_switch", "algorithm", ...axisNames];
  const known = [...new Set(order)].filter((axis) => axisNames.includes(axis));
  const settings = chosen();
  return [...new Set([...known.filter((axis) => varies(settings, axis)), ...known])];
}

function divide(settings, colour) {
  const byColour = [...Map.groupBy(settings, (own) => own.values[colour]).values()];
  const implied = (axis) => colour === "label" && byColour.every((same) => new Set(same.map((own) => own.values[axis])).size === 1);
  const facets = axisNames.filter((axis) => axis !== colour && axis !== "label" && !implied(axis));
  const grouped = (some) => [...Map.groupBy(some, (own) => JSON.stringify(facets.map((axis) => own.values[axis]))).values()];
  const panels = grouped(settings.filter((own) => own.steps));
  // An untrained model joins each panel of that model, whatever its method.
  const fits = (own, [other]) => facets.every((axis) => axis === "algorithm" || own.ignores.includes(axis) || own.values[axis] === other.values[axis]);
  const alone = settings.filter((own) => !own.steps && !panels.filter((panel) => fits(own, panel)).map((panel) => panel.push(own)).length);
  return [...panels, ...grouped(alone)].map((members) => ({ title: nameOf(members[0], facets), members: members.sort((a, b) => a.place - b.place) }));
}

const lookIn = (setting, colour) => (!setting.steps && setting.ignores.includes(colour) ? UNTRAINED : lookOf(setting, colour));

function legend(colour, drawn, line) {
  const picked = narrowedTo(colour);
  const looks = new Set(chosen(colour).map((own) => lookIn(own, colour)));
  const values = [...looks].filter((look) => look.text != null && (drawn.has(look) || picked.length));
  const toggle = (text) => {
    const shown = picked.length ? picked : values.map((look) => look.text);
    const next = shown.includes(text) ? shown.filter((own) => own !== text) : [...shown, text];
    go({ color: colour, [`where.${colour}`]: next.length < values.length ? next : null });
  };
  return [
    values.map((look) => h("button", { type: "button", "aria-pressed": String(!picked.length || picked.includes(look.text)), onclick: () => toggle(look.text) }, swatch(look, { line }), look.name)),
    [...drawn].filter((look) => look.text == null).map((look) => h("span", null, swatch(look, { line }), look.name)),
  ];
}

function extent(series, bands) {
  let [low, high] = [Infinity, -Infinity];
  for (const own of series) {
    for (const point of own.points) {
      low = Math.min(low, bands && own.look.marker ? point.low : point.y);
      high = Math.max(high, bands && own.look.marker ? point.high : point.y);
    }
  }
  return [low, high];
}

function lacking(members, colour) {
  const notes = members.flatMap((setting) => {
    const states = Map.groupBy(setting.trials.filter((trial) => trial.state !== "done"), (trial) => trial.state);
    const counts = [...states].map(([state, trials]) => `${trials.length} of ${setting.trials.length} ${state}`);
    return counts.length ? [h("a", { href: trialsAddress([setting]) }, `${lookIn(setting, colour).name}: ${counts.join(", ")}`), " "] : [];
  });
  return notes.length > 0 && h("p", { class: "lacking" }, notes);
}

/**
 * Returns a legend and a chart for each panel of some settings.
 *
 * `seriesOf(setting)` returns its `points` and any `ends`, and `decorate(members, series)` what else its panel's plot has.
 */
export function panels(settings, { seriesOf, decorate = () => ({}), preferred, unit, sharedY = true, ...common }) {
  const colour = among("color", colourAxes(preferred));
  const bands = among("intervals", ["shown", "hidden"]) === "shown";
  const plots = divide(settings, colour).map(({ title, members }) => {
    const series = members.map((setting) => ({ look: lookIn(setting, colour), setting, ...seriesOf(setting) }));
    return { title, members, bands, series, ...common, ...decorate(members, series) };
  });
  const filled = (plot) => plot.series.some((own) => own.points.length);
  if (!plots.some(filled)) return quiet("These settings have no such results.");
  const everything = plots.flatMap((plot) => plot.series).filter((own) => own.points.length);
  const shared = extent(everything, bands);
  const figures = plots.map((plot) => {
    const [low, high] = sharedY ? shared : extent(plot.series, bands);
    const margin = low === high ? Math.abs(low) / 10 || 1 : 0;
    const yDomain = unit === "rate" ? [Math.min(low, 0), Math.max(high, 1)] : [low - margin, high + margin];
    const xs = plot.series.flatMap((own) => [own.points[0], own.points.at(-1)]).filter(Boolean).map((point) => point.x);
    const [from, to] = plot.names ? [0, plot.names.length - 1] : [Math.min(...xs), Math.max(...xs)];
    const room = plot.room ?? ((to - from) * 0.03 || 0.5);
    const drawing = filled(plot) ? chart({ ...plot, yDomain, height: plots.length < 3 && innerWidth > 700 ? 320 : 250, xDomain: [from - room, to + room] }) : quiet("No results here.");
    return h("figure", null, h("figcaption", null, plot.title), drawing, lacking(plot.members, colour));
  });
  const partial = everything.some((own) => own.points.length <= 24 && own.points.some((point) => point.partial));
  const key = (look, text, hollow) => h("span", null, swatch({ colour: "#888888", dashes: [], ...look }, { line: false, hollow }), text);
  const layout = (common.names?.length ?? 0) > 5 ? "wide" : plots.length < 3 ? "few" : "";
  return [
    h("div", { class: "legend" }, legend(colour, new Set(everything.map((own) => own.look)), !common.names),
      partial && key({ marker: "o" }, "lacks a trial", true),
      everything.some((own) => own.ends?.length) && key({ marker: "X" }, "a trial failed here")),
    h("div", { class: `panels ${layout}`, style: `--count: ${plots.length}` }, figures),
  ];
}
