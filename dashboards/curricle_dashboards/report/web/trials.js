// The list of trials, and one trial: its state, error and log, its completions and its training rollouts.

import { BUDGETED, answer, problem } from "answers.js";
import { h, paged, quiet } from "dom.js";
import { counted, number, printable } from "format.js";
import { address, allPicked, picked } from "state.js";
import { axisNames, block, chosen, command, study, trialsAddress } from "study.js";
import { plain, table } from "table.js";

/** Returns a command that reads one trial. */
export const commandFor = (trials, ...words) => h("code", null, command([...words, "--where", `trial=${trials.map((own) => own.plannedId).join(",")}`], false));

/** Returns the picked level among these, or "all". */
export const pickLevel = (pickers, levels) => pickers.pick("level", "Level", new Set(levels).size > 1 ? ["all", ...[...new Set(levels)].sort((a, b) => a - b)] : ["all"]);

export async function trials(pickers) {
  const measure = pickers.measure();
  const { trials: scores, headlines } = await block(`tables/${measure.name}`);
  const state = pickers.pick("state", "State", ["all", ...new Set(study.trials.flatMap((own) => (own.warnings.length ? [own.state, "warned"] : [own.state])))]);
  pickers.axes();
  const only = allPicked("setting");
  const settings = chosen().filter((setting) => !only.length || only.includes(String(setting.place)));
  const shown = settings.flatMap((setting) => setting.trials).filter((own) => ["all", own.state, own.warnings.length && "warned"].includes(state));
  const rows = () => shown.map((trial) => {
    const { setting, error, warnings } = trial;
    const keys = axisNames.map((axis) => (setting.ignores.includes(axis) ? null : setting.values[axis]));
    const results = headlines.map((on) => scores[trial.place][on]).map((value) => (value == null ? plain(null) : [value, null, null, number(value, measure.unit)]));
    const troubles = [error?.split("\n")[0].slice(0, 200), ...warnings.map((warning) => warning.split(":")[0])].filter(Boolean).join("; ");
    const cells = [...[...keys, trial.seed, trial.state, trial.step].map(plain), ...results, plain(troubles), plain(trial.plannedId)];
    return { cells, href: () => address({ view: "trial", trial: trial.id }) };
  });
  const named = (numeric, ...names) => names.map((name) => ({ name, numeric }));
  const columns = [...named(false, ...axisNames), ...named(true, "seed"), { name: "state" }, ...named(true, "step", ...headlines), ...named(false, "troubles", "trial")];
  return [
    only.length > 0 && h("p", null, `These are the trials of ${counted(settings.length, "setting")}. `, h("a", { href: address({ setting: null }) }, "Show the others too"),
      settings.length === 1 && [", or ", h("a", { href: address({ view: "sides", a: settings[0].place, b: null }) }, "read it beside another")], "."),
    table({ title: counted(shown.length, "trial"), note: `Each trial's own final ${measure.title}. The command gives it level by level.`, columns, rows, link: "open", command: command(["export", "--table", "levels", "--step", "final", "--measure", measure.name]) }),
  ];
}

async function completions(pickers, trial, sets) {
  if (!sets.length) return quiet("It has no graded answers to show.");
  const name = pickers.pick("set", "Problems", sets.map((own) => own.name));
  const set = sets.find((own) => own.name === name);
  const { index, difficulty, texts } = await block(set.problems);
  const level = pickLevel(pickers, difficulty);
  const verdict = pickers.pick("verdict", "Answers", ["all", "wrong", "right"]);
  const inLevel = (place) => level === "all" || difficulty[place] === level;
  const right = set.right.filter((_, place) => inLevel(place));
  const counts = { all: right.length * set.samples, right: right.reduce((sum, count) => sum + count, 0) };
  counts.wrong = counts.all - counts.right;
  const rows = set.rows.filter((row) => inLevel(row.problem) && verdict !== (row.correct ? "wrong" : "right"));
  const problems = [...Map.groupBy(rows.toSorted((a, b) => a.problem - b.problem || a.sample - b.sample), (row) => row.problem)];
  const draw = ([place, own]) => problem(`Problem ${index[place]}${difficulty[place] ? `, level ${difficulty[place]}` : ""}`, texts[place], own,
    own.map((row) => answer(row, set.samples > 1 && `Sample ${row.sample}`, texts[place].image)));
  return [
    h("p", null, `At step ${set.step}, ${counts.right.toLocaleString("en")} of its ${counted(counts.all, "answer")} on ${name}${level === "all" ? "" : ` at level ${level}`} were right.`),
    rows.length < counts[verdict] && h("p", { class: "notice" }, `This page has ${rows.length} of these ${counted(counts[verdict], verdict === "all" ? "completion" : `${verdict} completion`)}. ${BUDGETED}`),
    quiet("For all of them: ", commandFor([trial], "export", "--table", "samples", "--step", set.step)),
    await paged(problems, draw),
  ];
}

async function rollouts(pickers, trial, { rows, whole, steps: recorded }) {
  if (!rows.length) return quiet("It kept no rollouts. Only reinforcement learning makes them.");
  const steps = [...new Set(rows.map((row) => row.step))].sort((a, b) => a - b);
  const step = pickers.pick("rollouts", "Training step", steps, String, steps.at(-1));
  const groups = [...Map.groupBy(rows.filter((row) => row.step === step), (row) => row.group)].sort(([a], [b]) => a - b);
  const draw = ([group, own]) => problem(`Step ${step}, prompt ${group}, level ${own[0].difficulty}`, own[0], own, own.map((row) => answer(row, `Sample ${row.sample}`)));
  return [
    h("p", null, "Rollouts are what the model wrote during training: several responses to each prompt, with their rewards."),
    !whole && h("p", { class: "notice" }, `To stay small enough to send, the report has only ${counted(rows.length, "rollout")}, from ${steps.length} of the ${counted(recorded, "step")} that kept some.`),
    quiet("For all of them: ", commandFor([trial], "export", "--table", "rollouts")),
    await paged(groups, draw),
  ];
}

export async function trial(pickers) {
  const own = study.trials.find(({ id }) => id === picked("trial"));
  if (!own) return quiet("This report has no such trial.");
  const { setting } = own;
  const content = await block(`trial/${own.place}`);
  const part = pickers.pick("part", "Read", ["completions", "rollouts"], (name) => (name === "rollouts" ? "training rollouts" : name));
  const seeds = setting.trials.filter((other) => other !== own).map((other) => [h("a", { href: address({ trial: other.id }) }, `seed ${other.seed}`), ", "]);
  return [
    h("h2", null, own.name),
    h("p", null, h("b", { class: own.state === "failed" && "failed" }, own.state), `, after step ${own.step} of ${setting.steps}. Trial `, h("code", null, own.plannedId), ". See ", seeds,
      seeds.length > 0 && [h("a", { href: trialsAddress([setting]) }, "all its seeds"), ", or "], h("a", { href: address({ view: "sides", a: setting.place, b: null, seed: own.seed }) }, "another setting beside it"), "."),
    own.warnings.map((warning) => h("p", { class: "notice" }, `Warning: ${warning}.`)),
    own.error && [h("h3", null, "Error"), h("pre", { class: "error" }, printable(own.error))],
    content.log && [h("h3", null, "The end of its log"), h("pre", { class: "log" }, printable(content.log))],
    h("h3", null, part === "rollouts" ? "Training rollouts" : "Completions"),
    await (part === "rollouts" ? rollouts(pickers, own, content.rollouts) : completions(pickers, own, content.sets)),
  ];
}
