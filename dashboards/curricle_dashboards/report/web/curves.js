// The views that draw a measure along an axis: by difficulty, by step, by k, and through training.

import { h, quiet } from "dom.js";
import { counted, headed, interval, number, scaled } from "format.js";
import { BEFORE, colourAxes, panels } from "panels.js";
import { among, open } from "state.js";
import { axisNames, block, chosen, command, nameOf, study, trialsAddress } from "study.js";
import { plain, table } from "table.js";

const SPLITS = { in_dist: "levels trained on (in_dist)", ood: "levels not trained on (ood)", gap: "gap between them (gap)" };
export const INTERVALS = "Each point is a mean over seeds, with its 95% interval over seeds and problems (with one seed, over problems alone). Click one for its trials.";
const BY = ["--by", axisNames.join(",")];
const ascending = (numbers) => [...new Set(numbers)].sort((a, b) => a - b);
const levelOf = (on) => (/^d\d+$/.test(on) && !study.benchmarks.includes(on) ? Number(on.slice(1)) : null);
const levelsIn = (values) => Object.keys(values).map(levelOf).filter((level) => level != null);
export const onName = (on) => (levelOf(on) == null ? (Object.hasOwn(SPLITS, on) ? SPLITS[on] : on) : `level ${levelOf(on)}`);

/** Returns a setting's results at a step. An untrained model is the same at every step. */
export const at = (data, setting, step) => data[setting.place][step === "final" || !setting.steps ? setting.steps : step] ?? { values: {} };

/** Returns the point of a chart for `[mean, low, high, seeds]`. */
export function pointOf(setting, x, [mean, low, high, seeds], { unit, name }, on, where = "") {
  const planned = setting.steps ? setting.trials.length : seeds;
  const over = () => (seeds < planned ? `${seeds} of ${counted(planned, "seed")}` : counted(seeds, "seed"));
  const describe = () => `${nameOf(setting)}\n${where}${onName(on)}: ${name} ${number(mean, unit)} ${interval(low, high, unit)}\n${over()}`;
  const show = () => open(trialsAddress([setting], study.benchmarks.includes(on) ? { set: on } : { level: levelOf(on) }));
  return { x, y: scaled(mean, unit), low: scaled(low, unit), high: scaled(high, unit), partial: seeds < planned, describe, open: show };
}

/** Returns the command that draws the same charts for a paper. */
export function forPaper(kind, words, preferred) {
  const colour = ["--color", among("color", colourAxes(preferred))];
  return quiet("For a paper: ", h("code", null, command(["figure", kind, ...words, ...colour, "-o", "figure.pdf"])));
}

const cellOf = (point, unit) => (point ? [...point.slice(0, 3), number(point[0], unit), interval(point[1], point[2], unit)] : plain(null));
const numeric = (...names) => names.map((name) => ({ name: String(name), numeric: true }));
const KEYS = axisNames.map((name) => ({ name }));
const NOTES = [...numeric("seeds"), { name: "missing" }];
const unitNote = ({ unit }) => `${unit === "rate" ? "Percentages" : "Means"}, with 95% intervals in brackets.`;

function rowOf(setting, cells) {
  const keys = axisNames.map((axis) => plain(setting.ignores.includes(axis) ? null : setting.values[axis]));
  return { cells: [...keys, ...cells], href: () => trialsAddress([setting]) };
}

function notesOf(points, missing) {
  const seeds = points.filter(Boolean).map((point) => point[3]);
  return [plain(seeds.length ? Math.min(...seeds) : 0), plain(missing)];
}

const pickStep = (pickers, settings) => pickers.pick("step", "Step", ["final", ...ascending(settings.flatMap((setting) => setting.evalSteps))]);

/** Returns a measure's results at step 0 and at `step`. Those of the final step are in a small block of their own. */
export const pointsOf = (measure, step) => block(`${step === "final" ? "ends" : "points"}/${measure}`);

function pickProblems(pickers, data, settings) {
  const found = new Set(settings.flatMap((own) => Object.values(data[own.place]).slice(0, 2).flatMap((result) => Object.keys(result.values))));
  const named = [...Object.keys(SPLITS), ...study.benchmarks].filter((on) => found.has(on));
  const levels = ascending([...found].map(levelOf).filter((level) => level != null)).map((level) => `d${level}`);
  return pickers.pick("on", "Problems", [...named, ...levels], onName) ?? "in_dist";
}

/** Returns the words of `export` that give the means on these problems. */
const tableFor = (on) => (levelOf(on) != null ? ["--table", "levels", ...BY] : ["--table", study.benchmarks.includes(on) ? "benchmarks" : "summary"]);

function switches(series, along) {
  const switching = Map.groupBy(series.filter(({ setting }) => setting.switchStep), ({ setting }) => along(setting, setting.switchStep + 0.5));
  return [...switching].map(([x, own], place) => ({
    x, look: own.length === 1 ? own[0].look : BEFORE, label: place ? "" : "CAPO switches", text: `CAPO switches after step ${own[0].setting.switchStep}`,
  }));
}

function pickTime(pickers) {
  const xTitle = pickers.pick("x", "Along", ["step", "epoch"]);
  return [xTitle, (setting, step) => (xTitle === "epoch" ? step / setting.stepsPerEpoch : step)];
}

export async function byDifficulty(pickers) {
  const measure = pickers.measure();
  const settings = chosen().filter((setting) => setting.levelSet);
  const step = pickStep(pickers, settings);
  const data = await pointsOf(measure.name, step);
  pickers.looks();
  pickers.axes();
  const pointsAt = (setting, own) => {
    const { values } = at(data, setting, own);
    return ascending(levelsIn(values)).map((level) => pointOf(setting, level, values[`d${level}`], measure, `d${level}`));
  };
  function decorate(members, series) {
    const shape = (points) => points.map((point) => point.y).join();
    const seen = new Set(series.filter(({ setting }) => !setting.steps || step === 0).map((own) => shape(own.points)));
    const starts = members.map((setting) => pointsAt(setting, 0)).filter((points) => seen.size < seen.add(shape(points)).size);
    const trained = (members.find((own) => own.steps) ?? members[0]).trainLevels.filter((level) => members.every((own) => !own.steps || own.trainLevels.includes(level)));
    const all = [...starts.map((points) => ({ look: BEFORE, points })), ...series];
    const shades = trained.filter((level) => all.some((own) => own.points.some((point) => point.x === level)));
    return { series: all, shades: shades.map((level) => ({ from: level - 0.5, to: level + 0.5 })) };
  }
  const levels = ascending(settings.flatMap((setting) => levelsIn(at(data, setting, step).values)));
  const rows = () => settings.map((setting) => {
    const { values, missing } = at(data, setting, step);
    const points = levels.map((level) => values[`d${level}`]);
    return rowOf(setting, [...points.map((point) => cellOf(point, measure.unit)), ...notesOf(points, missing)]);
  });
  const words = ["--measure", measure.name, "--step", step];
  return [
    h("h2", null, `${headed(measure)} by difficulty, ${step === "final" ? "at the end of training" : `at step ${step}`}`),
    quiet(`${INTERVALS} The shaded levels were trained on.`),
    panels(settings, { seriesOf: (setting) => ({ points: pointsAt(setting, step) }), decorate, unit: measure.unit, room: 0.5, xTitle: "difficulty level", yTitle: measure.title }),
    forPaper("levels", words),
    table({ title: `${measure.name} by difficulty`, note: `${unitNote(measure)} Each numbered column is a level.`, columns: [...KEYS, ...numeric(...levels), ...NOTES], rows, command: command(["export", "--table", "levels", ...BY, "--pivot", "difficulty", ...words]) }),
  ];
}

export async function byStep(pickers) {
  const measure = pickers.measure();
  const data = await block(`points/${measure.name}`);
  const settings = chosen();
  const on = pickProblems(pickers, data, settings);
  const [xTitle, along] = pickTime(pickers);
  pickers.looks();
  pickers.axes();
  const results = (setting) => Object.entries(data[setting.place]).filter(([, { values }]) => values[on]).map(([step, own]) => [Number(step), own.values[on], own.missing]);
  const seriesOf = (setting) => ({ points: results(setting).map(([step, point]) => pointOf(setting, along(setting, step), point, measure, on, `step ${step}, `)) });
  function decorate(members, series) {
    const end = Math.max(...series.map((own) => own.points.at(-1)?.x ?? 0));
    const level = (own) => (own.setting.steps || !end ? own : { ...own, points: own.points.flatMap((point) => [point, { ...point, x: end }]) });
    return { series: series.map(level), rules: switches(series, along).filter((rule) => rule.x < end) };
  }
  const rows = () => settings.flatMap((setting) => results(setting).map(([step, point, missing]) =>
    rowOf(setting, [plain(step), plain(Number((step / setting.stepsPerEpoch).toFixed(2))), cellOf(point, measure.unit), ...notesOf([point], missing)])));
  return [
    h("h2", null, `${headed(measure)} by ${xTitle}: ${onName(on)}`),
    quiet(INTERVALS),
    panels(settings, { seriesOf, decorate, unit: measure.unit, xTitle, yTitle: measure.title }),
    forPaper("curve", ["--measure", measure.name, "--on", on, "--x", xTitle]),
    table({ title: `${measure.name} by step`, note: `${unitNote(measure)} The command gives one step at a time.`, columns: [...KEYS, ...numeric("step", "epoch", on), ...NOTES], rows, command: command(["export", ...tableFor(on), "--measure", measure.name, "--step", "final"]) }),
  ];
}

export async function byK(pickers) {
  const settings = chosen();
  const step = pickStep(pickers, settings);
  const data = await Promise.all(study.ks.map((k) => pointsOf(k === 1 ? "accuracy" : `pass@${k}`, step)));
  const on = pickProblems(pickers, data[0], settings);
  pickers.looks();
  pickers.axes();
  const results = (setting, own) => data.map((one) => at(one, setting, own).values[on]);
  const pointsAt = (setting, own) => results(setting, own).flatMap((point, place) => (point ? [pointOf(setting, study.ks[place], point, { unit: "rate", name: `pass@${study.ks[place]}` }, on)] : []));
  const logarithmic = (points) => points.map((point) => ({ ...point, x: Math.log2(point.x) }));
  function decorate(members, series) {
    const starts = new Map(members.map((setting) => logarithmic(pointsAt(setting, 0))).map((points) => [points.map((point) => point.y).join(), points]));
    return { series: [...[...starts.values()].map((points) => ({ look: BEFORE, points })), ...series] };
  }
  const rows = () => settings.map((setting) => {
    const points = results(setting, step);
    return rowOf(setting, [...points.map((point) => cellOf(point, "rate")), ...notesOf(points, at(data.at(-1), setting, step).missing)]);
  });
  const ticks = new Map(study.ks.map((k) => [Math.log2(k), k]));
  return [
    h("h2", null, `pass@k: ${onName(on)}`),
    quiet(`pass@k is the chance that any of k samples of a problem is right. ${INTERVALS}`),
    panels(settings, { seriesOf: (setting) => ({ points: logarithmic(pointsAt(setting, step)) }), decorate, ticks, unit: "rate", xTitle: "k", yTitle: "pass@k (%)" }),
    forPaper("pass_at_k", ["--on", on, "--step", step]),
    table({ title: "pass@k", note: `${unitNote({ unit: "rate" })} The command gives one k at a time.`, columns: [...KEYS, ...numeric(...study.ks.map((k) => `pass@${k}`)), ...NOTES], rows, command: command(["export", ...tableFor(on), "--measure", `pass@${study.ks.at(-1)}`, "--step", step]) }),
  ];
}

export async function training(pickers) {
  const metric = pickers.pick("metric", "Training metric", study.metrics.toSorted(), String, ["reward", "loss"].find((name) => study.metrics.includes(name)));
  const data = await block(`training/${metric}`);
  const [xTitle, along] = pickTime(pickers);
  const preferred = ["capo_switch"];
  pickers.looks(preferred);
  pickers.axes();
  const settings = chosen().filter((setting) => data[setting.place]);
  function seriesOf(setting) {
    const [name, show] = [nameOf(setting), () => open(trialsAddress([setting]))];
    const points = data[setting.place].map(([step, y, low, high, trials]) => ({
      x: along(setting, step), y, low, high, partial: trials < setting.trials.length, open: show,
      describe: () => `${name}\nstep ${step}: ${metric} ${y} [${low}, ${high}]\n${counted(trials, "trial")}`,
    }));
    const ends = setting.trials.filter((trial) => trial.state === "failed").map((trial) => ({
      ...(points.findLast((point) => point.x <= along(setting, trial.step)) ?? points[0]),
      describe: () => `${trial.name}\nfailed after step ${trial.step}`, open: () => open(`#${new URLSearchParams({ view: "trial", trial: trial.id })}`),
    }));
    return { points, ends };
  }
  const decorate = (members, series) => ({ rules: switches(series, along).filter((rule) => series.some((own) => own.points.at(-1).x > rule.x)) });
  const rows = () => settings.flatMap((setting) => {
    const { cells: keys, href } = rowOf(setting, []);
    return data[setting.place].map((point) => ({ cells: [...keys, ...point.map(plain)], href }));
  });
  const absent = chosen().filter((setting) => setting.steps && !data[setting.place]).length;
  return [
    h("h2", null, `Training: ${metric} by ${xTitle}`),
    quiet("Each line is a mean over seeds, and its band runs from the lowest to the highest. Click a line for its trials and their rollouts.",
      absent > 0 && ` ${counted(absent, "setting")} recorded no ${metric}.`,
      study.stride > 1 && ` To keep the report small, it has one step in ${study.stride}. The command below has them all.`),
    panels(settings, { seriesOf, decorate, preferred, sharedY: false, xTitle, yTitle: metric }),
    forPaper("curve", ["--measure", `train/${metric}`, "--x", xTitle], preferred),
    table({ title: `${metric} by step`, columns: [...KEYS, ...numeric("step", metric, "lowest", "highest", "trials")], rows, command: command(["export", "--table", "training", ...BY]) }),
  ];
}
