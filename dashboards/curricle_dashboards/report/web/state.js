// The picks. They live in the address, so that a link, a reload and Back all restore them.

let picks = new URLSearchParams(location.hash.slice(1));
let listener = () => {};

export const picked = (name) => picks.get(name);
export const allPicked = (name) => picks.getAll(name);

/** Returns the picked value if it is one of `offered`, and otherwise the first of them. */
export const among = (name, offered) => offered.find((value) => String(value) === picks.get(name)) ?? offered[0];

/** Returns the address of the present picks with some changed. A list gives several values, and null none. */
export function address(changes) {
  const next = new URLSearchParams(picks);
  for (const [name, values] of Object.entries(changes)) {
    next.delete(name);
    for (const value of [values].flat()) if (value != null && value !== "") next.append(name, value);
  }
  return `#${next}`;
}

/** Goes to an address of this page. */
export function open(hash) {
  picks = new URLSearchParams(hash.slice(1));
  history.pushState(null, "", location.href.split("#")[0] + hash);
  listener();
}

export const go = (changes) => open(address(changes));

/** Calls `draw` whenever the picks change. */
export function watch(draw) {
  listener = draw;
  addEventListener("popstate", () => {
    picks = new URLSearchParams(location.hash.slice(1));
    draw();
  });
  // MLflow shows the page in a frame in which the browser follows no link.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(link.getAttribute("href"));
  });
}
