// A problem with its completions, and on a screenshot the target and the point that a trial gave.

import { h, quiet } from "dom.js";
import { counted, printable } from "format.js";
import { block } from "study.js";

function marksOn({ size: [width, height], target, reach, point }) {
  const [x, y, right, bottom] = target;
  const arm = Math.max(width, height) / 70;
  const cross = (across, down) => `M${across - arm},${down - arm}l${2 * arm},${2 * arm}m0,${-2 * arm}l${-2 * arm},${2 * arm}`;
  const within = (value, limit) => Math.min(Math.max(value, 0), limit);
  return h("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" },
    target.length === 4 && h("path", { class: "target", d: `M${x},${y}H${right}V${bottom}H${x}Z` }),
    target.length === 2 && [[arm / 5, arm / 5], reach].map(([rx, ry]) => h("ellipse", { class: "target", cx: x, cy: y, rx, ry })),
    point && h("path", { class: "point", d: cross(within(point[0], width), within(point[1], height)) }));
}

async function picture(name, marks) {
  const { source, absent } = await block(name);
  return absent ? quiet(absent) : h("div", { class: "picture" }, h("img", { src: source, alt: "The problem's image" }), marks && marksOn(marks));
}

/** Returns one completion with its grade. `who` names its trial or sample. */
export async function answer(row, who, image) {
  const flaws = [row.truncated && "truncated", !row.format_ok && "badly formatted", row.timed_out && "grading timed out"];
  const facts = [...flaws, `reward ${Number(row.reward.toPrecision(4))}`, counted(row.response_length, "token")].filter(Boolean);
  return h("div", { class: row.correct ? "right" : "wrong" },
    h("p", null, who && `${who}: `, h("b", null, row.correct ? "Right" : "Wrong"), " ", h("small", null, facts.join(", "))),
    row.marks && [await picture(image, row.marks), quiet("It gave ", h("code", null, row.marks.given), " (the cross), for ", h("code", null, row.marks.wanted), " (green).")],
    h("pre", { class: "completion" }, printable(row.completion)));
}

/** Returns a problem above some answers to it. `rows` are their completions. */
export async function problem(heading, { problem: text, answer: gold, image }, rows, answers) {
  const marked = rows.some((row) => row.marks);
  return h("div", { class: "problem" },
    h("p", null, h("b", null, heading), !marked && [". The answer is ", h("code", null, printable(gold)), "."]),
    h("pre", null, printable(text)), image && !marked && (await picture(image)),
    h("div", { class: "answers" }, await Promise.all(answers)));
}

export const BUDGETED = "To stay small enough to send, the report keeps first a wrong and a right completion at each level, and then those of the problems on which trials disagree most. They are no random sample.";
