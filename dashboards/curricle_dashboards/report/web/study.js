// The study's data, and the settings that the pickers leave.

import { address, allPicked } from "state.js";

const packed = new Map([...document.querySelectorAll("[data-block]")].map((element) => [element.dataset.block, element]));
const unpacked = new Map();

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Returns a block of data that `page.py` packed. */
export function block(name) {
  if (!unpacked.has(name)) unpacked.set(name, unpack(packed.get(name).textContent));
  return unpacked.get(name);
}

export const study = await block("study");
study.trials.forEach((trial, place) => (trial.place = place));
study.settings.forEach((setting, place) => {
  setting.place = place;
  setting.trials = setting.trials.map((own) => Object.assign(study.trials[own], { setting }));
});

export const axisNames = study.axes.map((axis) => axis.name);
const looks = new Map(study.axes.map((axis) => [axis.name, new Map(axis.values.map((value) => [value.text, value]))]));

/** Returns the name, colour, marker and dashes of a setting's value on an axis. */
export const lookOf = (setting, axis) => looks.get(axis).get(setting.values[axis]);

/** Returns a setting's values on some axes as one phrase. A label stands for the axes that it follows from. */
export function nameOf(setting, axes = axisNames) {
  const named = axes.filter((axis) => !setting.ignores.includes(axis));
  return named.map((axis) => lookOf(setting, axis).name).join(", ");
}

/** Returns the values of an axis that are picked, or none if it is not narrowed. */
export const narrowedTo = (axis) => allPicked(`where.${axis}`).filter((text) => looks.get(axis).has(text));

/** Returns the settings that agree with the pickers, on every axis but `except`. */
export function chosen(except) {
  const narrowed = axisNames.filter((axis) => axis !== except).map((axis) => [axis, narrowedTo(axis)]);
  return study.settings.filter((own) => narrowed.every(([axis, texts]) => !texts.length || texts.includes(own.values[axis])));
}

/** Returns the address of the trials of some settings, or of the trial if there is only one. */
export function trialsAddress(settings, picks = {}) {
  const trials = settings.flatMap((setting) => setting.trials);
  const reading = { set: null, level: null, verdict: null, state: null, ...picks };
  if (trials.length === 1) return address({ view: "trial", trial: trials[0].id, ...reading });
  return address({ view: "trials", setting: settings.map((setting) => setting.place), ...reading });
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** Returns a command line that reads this study. With `narrow`, it has the pickers' `--where` too. */
export function command([verb, ...words], narrow = true) {
  const where = axisNames.filter((axis) => narrow && narrowedTo(axis).length);
  const clauses = where.flatMap((axis) => ["--where", `${axis}=${narrowedTo(axis).join(",")}`]);
  return ["curricle", verb, ...study.folders, ...words, ...study.options, ...clauses].map(String).map(quoted).join(" ");
}
