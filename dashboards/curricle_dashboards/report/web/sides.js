// Two settings side by side, on the problems where their answers disagree.

import { BUDGETED, answer, problem } from "answers.js";
import { h, paged, quiet } from "dom.js";
import { counted } from "format.js";
import { axisNames, block, chosen, nameOf, study } from "study.js";
import { commandFor, pickLevel } from "trials.js";

/** Returns the setting that is most like `first`, and on the same model and task if one is. */
function nearest(first, settings) {
  const weights = { dataset: 100, model: 10, algorithm: 2 };
  const distance = (other) => axisNames.reduce((sum, axis) => sum + (other.values[axis] === first.values[axis] ? 0 : weights[axis] ?? 1), 0);
  return settings.filter((other) => other !== first).toSorted((a, b) => distance(a) - distance(b))[0] ?? first;
}

function pickTrials(pickers) {
  const narrowed = chosen();
  const settings = narrowed.length > 1 ? narrowed : study.settings;
  const places = settings.map((setting) => setting.place);
  const name = (place) => nameOf(study.settings[place]);
  const first = study.settings[pickers.pick("a", "Setting A", places, name, (settings.find((own) => own.steps) ?? settings[0]).place)];
  const second = study.settings[pickers.pick("b", "Setting B", places, name, nearest(first, settings).place)];
  const seed = pickers.pick("seed", "Seed", [...new Set([...first.trials, ...second.trials].map((trial) => trial.seed))]);
  return [first, second].map((setting) => setting.trials.find((trial) => trial.seed === seed) ?? setting.trials[0]);
}

export async function sides(pickers) {
  const trials = pickTrials(pickers);
  const [mine, theirs] = (await Promise.all(trials.map((trial) => block(`trial/${trial.place}`)))).map(({ sets }) => sets);
  const shared = mine.filter((set) => theirs.some((other) => other.problems === set.problems));
  const heading = h("h2", null, "Where two settings disagree");
  if (!shared.length) {
    pickers.axes();
    return [heading, quiet("These two have not answered the same problems. Pick two settings of one task that have been evaluated.")];
  }
  const name = pickers.pick("set", "Problems", shared.map((set) => set.name));
  const key = shared.find((set) => set.name === name).problems;
  const sets = [mine, theirs].map((own) => own.find((set) => set.problems === key));
  const { index, difficulty, texts } = await block(key);
  const level = pickLevel(pickers, difficulty);
  const better = pickers.pick("better", "Did better", ["either", "A", "B"]);
  pickers.axes();
  const lead = (place) => Math.sign(sets[0].right[place] * sets[1].samples - sets[1].right[place] * sets[0].samples);
  const asked = [...index.keys()].filter((place) => level === "all" || difficulty[place] === level);
  const wins = { A: asked.filter((place) => lead(place) > 0), B: asked.filter((place) => lead(place) < 0), either: asked.filter(lead) };
  const kept = sets.map((set) => Map.groupBy(set.rows, (row) => row.problem));
  const readable = wins[better].filter((place) => kept.every((rows) => rows.has(place)));
  function draw(place) {
    // Of several samples, each side shows one that stands for its side of the disagreement.
    const rows = kept.map((own, side) => own.get(place).find((row) => row.correct === (lead(place) > 0 === !side)) ?? own.get(place)[0]);
    const who = (side) => "AB"[side] + (sets[side].samples > 1 ? ` (${sets[side].right[place]} of ${sets[side].samples} right)` : "");
    return problem(`Problem ${index[place]}${difficulty[place] ? `, level ${difficulty[place]}` : ""}`, texts[place], rows, rows.map((row, side) => answer(row, who(side), texts[place].image)));
  }
  const described = trials.map((trial, side) => [h("dt", null, "AB"[side]), h("dd", null, h("a", { href: `#${new URLSearchParams({ view: "trial", trial: trial.id })}` }, trial.name), `, at step ${sets[side].step}`, trial.state !== "done" && h("b", { class: "failed" }, ` (${trial.state})`))]);
  return [
    heading, h("dl", null, described),
    h("p", null, `They disagree on ${wins.either.length.toLocaleString("en")} of ${counted(asked.length, "problem")}: A did better on ${wins.A.length}, and B on ${wins.B.length}.`),
    readable.length < wins[better].length && h("p", { class: "notice" }, `This page has both completions for ${readable.length} of these ${wins[better].length}. ${BUDGETED}`),
    quiet("For all their completions: ", commandFor(trials, "export", "--table", "samples")),
    await paged(readable, draw),
  ];
}
