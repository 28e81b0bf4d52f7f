// Draws the view that the address names, whenever the picks change.

import { forgetCharts, hideTip } from "chart.js";
import { byDifficulty, byK, byStep, training } from "curves.js";
import { h } from "dom.js";
import { Pickers } from "pickers.js";
import { comparisons, summary } from "results.js";
import { cancel, drawAll, drawVisible } from "schedule.js";
import { sides } from "sides.js";
import { address, among, watch } from "state.js";
import { study } from "study.js";
import { fitToPaper, forgetTables } from "table.js";
import { trial, trials } from "trials.js";

const VIEWS = [
  { name: "overview", title: "Overview" },
  { name: "summary", title: "Final results", draw: summary },
  { name: "levels", title: "By difficulty", draw: byDifficulty, absent: !study.settings.some((own) => own.levelSet) },
  { name: "steps", title: "By step", draw: byStep, absent: !study.settings.some((own) => own.steps) },
  { name: "pass", title: "pass@k", draw: byK, absent: study.ks.length < 2 },
  { name: "training", title: "Training", draw: training, absent: !study.metrics.length },
  { name: "comparisons", title: "Comparisons", draw: comparisons },
  { name: "trials", title: "Trials", draw: trials },
  { name: "trial", under: "trials", draw: trial },
  { name: "sides", title: "Side by side", draw: sides, absent: study.settings.length < 2 },
  { name: "sweep", title: "Sweep file" },
].filter((view) => !view.absent);

const [nav, form, holder] = ["nav", "#pickers", "#view"].map((selector) => document.querySelector(selector));
let shown;

async function draw() {
  const name = among("view", VIEWS.map((view) => view.name));
  const view = VIEWS.find((own) => own.name === name);
  const pickers = new Pickers();
  cancel();
  const content = await view.draw?.(pickers);
  const focused = form.contains(document.activeElement) && document.activeElement.name;
  hideTip();
  forgetCharts();
  forgetTables();
  nav.replaceChildren(...VIEWS.filter((own) => own.title).map((own) =>
    h("a", { href: address({ view: own.name, setting: null, trial: null }), "data-view": own.name, "aria-current": own.name === (view.under ?? name) && "page" }, own.title)));
  form.replaceChildren(...pickers.elements);
  for (const article of document.querySelectorAll("[data-for]")) article.hidden = article.dataset.for !== name;
  holder.replaceChildren(h("div", null, content));
  if (focused) form.elements[focused]?.focus();
  if (shown !== name) scrollTo(0, 0);
  shown = name;
  await drawVisible();
}

let queue = Promise.resolve();
let pending = 0;

/** Draws after any drawing that is under way. The body is `aria-busy` until the screen is complete. */
function redraw() {
  document.body.ariaBusy = String(++pending > 0);
  queue = queue.then(draw).catch((error) => {
    holder.replaceChildren(h("p", { class: "notice" }, `This view could not be drawn: ${error.message}`));
    reportError(error);
  }).finally(() => (document.body.ariaBusy = String(--pending > 0)));
}

let width = innerWidth;
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    if (document.body.classList.contains("paper")) return;
    if (width !== innerWidth && holder.querySelector(".chart")) redraw();
    width = innerWidth;
  }, 200);
});
addEventListener("beforeprint", () => {
  drawAll();
  fitToPaper(true);
});
addEventListener("afterprint", () => fitToPaper(false));
watch(redraw);
redraw();
