// The views of the final step whose tables Python has made whole: the results, and the comparisons.

import { INTERVALS, at, forPaper, pointOf, pointsOf } from "curves.js";
import { h, quiet } from "dom.js";
import { headed } from "format.js";
import { panels } from "panels.js";
import { axisNames, block, chosen, command, study, trialsAddress } from "study.js";
import { table } from "table.js";

/** Returns one of Python's tables, with the rows that are of any chosen setting. */
function narrowed({ title, columns, rows, command: words }, measure, note) {
  const keys = [...columns.keys()].filter((place) => columns[place].key && axisNames.includes(columns[place].name));
  const same = (text, [value]) => (typeof value === "number" ? Number(text) === value : text.toLowerCase() === String(value ?? "none").toLowerCase());
  const settings = chosen();
  const kept = () => rows.flatMap((cells) => {
    const own = settings.filter((setting) => keys.every((place) => same(setting.values[columns[place].name], cells[place])));
    return own.length ? [{ cells, href: () => trialsAddress(own) }] : [];
  });
  // A comparison needs its baseline, and its correction all of its rows, so `--where` would change it.
  const whole = words.includes("--baseline");
  return table({ title, note, columns, rows: kept, command: command([...words, "--measure", measure.name], !whole) });
}

export async function summary(pickers) {
  const measure = pickers.measure();
  const [data, { results }] = await Promise.all([pointsOf(measure.name, "final"), block(`tables/${measure.name}`)]);
  pickers.looks();
  pickers.axes();
  const settings = chosen();
  function charts(kind, title, offered) {
    const names = offered.filter((on) => settings.some((setting) => at(data, setting, "final").values[on]));
    const seriesOf = (setting) => {
      const { values } = at(data, setting, "final");
      return { points: names.flatMap((on, place) => (values[on] ? [pointOf(setting, place, values[on], measure, on)] : [])) };
    };
    const terms = names.filter((on) => Object.hasOwn(study.terms, on)).map((on) => [h("dt", null, on), h("dd", null, study.terms[on])]);
    return names.length > 0 && [
      h("h3", null, title), h("dl", { class: "terms" }, terms),
      panels(settings, { seriesOf, names, room: 0.5, unit: measure.unit, yTitle: measure.title }),
      forPaper(kind, ["--measure", measure.name]),
    ];
  }
  const note = `${measure.unit === "rate" ? "Percentages" : "Means"}, with 95% intervals in brackets. Bold is the best for a model and task in the whole study, which need not be beyond noise.`;
  const gain = " A gain is the difference from the baseline that the command names.";
  return [
    h("h2", null, `${headed(measure)} at the end of training`), quiet(INTERVALS),
    charts("bars", "By the levels trained on", ["in_dist", "ood", "gap"]),
    charts("benchmarks", "By benchmark", study.benchmarks),
    results.map((own) => narrowed(own, measure, note + (own.command.includes("--baseline") ? gain : ""))),
  ];
}

export async function comparisons(pickers) {
  const measure = pickers.measure();
  const stories = (await block(`tables/${measure.name}`)).comparisons;
  pickers.intervals();
  pickers.axes();
  if (!stories.length) return quiet("These trials have no baseline to compare with.");
  const note = `Final ${measure.title}, with 95% intervals in brackets. The pickers choose rows, and do not change what a row is averaged over.`;
  return stories.map(({ heading, findings, caveats, tables }) => [
    h("h2", null, heading),
    h("ul", { class: "findings" }, findings.map(([claim, ...evidence]) => h("li", null, claim, evidence.map((text) => [" ", h("span", { class: "evidence" }, text)])))),
    quiet(caveats.join(" ")),
    tables.map((own) => narrowed(own, measure, note)),
  ]);
}
