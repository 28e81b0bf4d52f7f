// Draws what is on the screen at once, and the rest of a long view afterwards.

let waiting = [];

/** Has `draw` called once `element` is in the page. */
export const later = (element, draw) => waiting.push({ element, draw });

export const cancel = () => (waiting = []);

function onScreen({ element }) {
  const { top, bottom } = element.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}

function draw(jobs) {
  waiting = waiting.filter((job) => !jobs.includes(job));
  // All are measured before any is drawn, which spares the browser a layout for each.
  const widths = jobs.map((job) => job.element.clientWidth);
  return Promise.all(jobs.map((job, place) => job.draw(widths[place])));
}

let timer;

/** Draws what is on the screen, and returns when that is done. */
export async function drawVisible() {
  await draw(waiting.filter(onScreen));
  clearTimeout(timer);
  timer = setTimeout(drawNext, 400);
}

async function drawNext() {
  const visible = waiting.filter(onScreen);
  await draw(visible.length ? visible : waiting.slice(0, 1));
  clearTimeout(timer);
  if (waiting.length) timer = setTimeout(drawNext, 20);
}

export const drawAll = () => draw(waiting);
