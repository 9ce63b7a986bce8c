"use strict";
// Text from the model reaches the page only as text nodes, and never as markup.

const byId = id => document.getElementById(id);
// A bidi override in a name would reorder the text around it.
const escaped = text =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, each => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
const profile = JSON.parse(byId("data").textContent, (_, value) => (typeof value === "string" ? escaped(value) : value));
const steps = profile.steps.map((step, index) => ({ ...step, index }));
const longest = steps.reduce((most, step) => Math.max(most, step.seconds), 1e-12);

const PALETTE = ["#3b7ddd", "#e58a1f", "#1fa187", "#a45fd8", "#d9578b", "#7f9a2a"];
const OVERHEADS = new Map([["transfer", "#64748b"], ["layout", "#a8b2c1"]]);

/** The row of the timeline that a step is in: its provider, or its kind if it computes nothing. */
const laneOf = step => (step.kind === "compute" ? step.provider : step.kind);
const laneName = lane => (lane === "transfer" ? "transfers" : lane === "layout" ? "layout changes" : lane);
const usedLanes = new Set(steps.map(laneOf));
const laneOrder = [...new Set([...profile.providers, ...steps.map(step => step.provider), ...OVERHEADS.keys()])];
const lanes = laneOrder.filter(lane => usedLanes.has(lane));
const colourOf = lane => OVERHEADS.get(lane) ?? PALETTE[laneOrder.indexOf(lane) % PALETTE.length];

const operationOf = step => step.operators.join(" + ") || (step.kind === "layout" ? "layout change" : step.name);
const number = value => (value === null ? "" : value.toFixed((value < 99.95) + (value < 9.995)));
const percent = (value, digits = 1) => (value === null ? "" : `${(100 * value).toFixed(digits)}%`);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}\u2026` : text);

function duration(seconds) {
  const [size, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "\u00b5s"];
  return `${number(seconds / size)} ${unit}`;
}

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const coloured = lane => `--colour: ${colourOf(lane)}`;
const chip = (lane, text) => element("span", { class: "chip", style: coloured(lane) }, text);

let selected = null;
const selectionListeners = [];

function select(step) {
  selected = step;
  for (const listener of selectionListeners) listener(step);
}

function highlight(container, item) {
  container.querySelector(".selected")?.classList.remove("selected");
  item?.classList.add("selected");
}
