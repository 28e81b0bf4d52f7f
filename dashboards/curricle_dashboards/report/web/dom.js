// Builds elements. Every string becomes a text node, so that no name or completion is ever read as markup.

const SVG = new Set(["svg", "path", "rect", "ellipse"]);

/** Returns an element. An attribute that begins with `on` is a listener, and empty children are skipped. */
export function h(tag, attributes, ...children) {
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

export const quiet = (...children) => h("p", { class: "quiet" }, children);

/** Returns a list of which `size` items are drawn at a time, with a button for more. */
export function paged(items, draw, size = 20) {
  const list = h("div");
  const more = h("button", { type: "button", onclick: () => add() });
  async function add() {
    const shown = list.children.length;
    list.append(...(await Promise.all(items.slice(shown, shown + size).map(draw))));
    more.textContent = `Show more (${items.length - list.children.length} left)`;
    more.hidden = list.children.length >= items.length;
    return [list, more];
  }
  return add();
}
