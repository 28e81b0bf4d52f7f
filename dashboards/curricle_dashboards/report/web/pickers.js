// The pickers. A view asks for each value that it needs, and so decides which pickers are shown.

import { h } from "dom.js";
import { colourAxes, varies } from "panels.js";
import { among, go } from "state.js";
import { axisNames, narrowedTo, study } from "study.js";

export class Pickers {
  elements = [];

  /** Returns the picked one of `offered`, with a picker if there is a choice. `text` names a value. */
  pick(name, label, offered, text = String, usual = offered[0]) {
    const value = among(name, [usual, ...offered]);
    if (offered.length > 1) this.#add(name, label, offered.map((own) => [own, text(own)]), value);
    return value;
  }

  measure() {
    const name = this.pick("measure", "Measure", study.measures.map((measure) => measure.name));
    return study.measures.find((measure) => measure.name === name);
  }

  /** Adds the pickers of how charts look. */
  looks(preferred) {
    this.pick("color", "Colour by", colourAxes(preferred).toSorted(), String, colourAxes(preferred)[0]);
    this.intervals();
  }

  intervals() {
    this.pick("intervals", "Intervals", ["shown", "hidden"]);
  }

  /** Adds a picker for each axis, which narrows the settings. */
  axes() {
    for (const { name, values } of study.axes.filter((axis) => varies(study.settings, axis.name) || narrowedTo(axis.name).length)) {
      const picked = narrowedTo(name);
      const options = [["", "all"], ...values.map(({ text, name: shown }) => [text, name === "model" ? shown : text])];
      if (picked.length > 1) options.push([picked.join(", "), `${picked.length} of ${values.length}`]);
      this.#add(`where.${name}`, name, options, picked.join(", "), picked.length > 0);
    }
    if (axisNames.some((axis) => narrowedTo(axis).length)) {
      const clear = () => go(Object.fromEntries(axisNames.map((axis) => [`where.${axis}`, null])));
      this.elements.push(h("button", { type: "button", onclick: clear }, "Show all"));
    }
  }

  #add(name, label, options, value, narrowed = false) {
    const attributes = { name, "aria-label": label, class: narrowed && "narrowed", onchange: (event) => go({ [name]: event.target.value }) };
    const select = h("select", attributes, options.map(([own, text]) => h("option", { value: own, selected: own === value && "" }, text)));
    this.elements.push(h("label", null, label, select));
  }
}
