// The flow as a graph. The browser lays the steps out in rows, and the arrows are then drawn between them.

import { html, svg, update } from "./dom.js";
import { card, counted, duration } from "./widgets.js";

/** It is laid out again only when its shape changes, and otherwise just gets new counts. */
export function flowGraph(showFailures) {
  const [title, scroller] = [html("h2"), html("div", { class: "scroller" })];
  const element = card("flow", title, scroller);
  let graph;
  let shown;
  new ResizeObserver(() => graph?.drawArrows()).observe(element);
  const show = ({ graph: { steps, edges }, retried, calls }) => {
    const shape = JSON.stringify([steps.map(({ name, kind, line, parent }) => [name, kind, line, parent]), edges]);
    if (shape !== shown) {
      graph = new Graph(steps, edges);
      scroller.replaceChildren(graph.element);
      shown = shape;
    }
    element.hidden = !steps.length;
    update(title, "Flow", Object.keys(retried).length > 0 && html("small", {}, "item counts leave retries out"));
    const medians = new Map(calls.map(({ step, median }) => [step, median]));
    steps.forEach((step) => update(graph.counts.get(step.name), drawCounts(step, medians.get(step.name), showFailures)));
    graph.drawArrows();
  };
  return { element, show };
}

function drawCounts({ name, items, calls, failures, refused }, median, showFailures) {
  return [
    items > 0 && html("span", { class: "chip", title: "Items that this step made" }, counted(items, "item")),
    calls > 0 && html("span", { class: "chip", title: "Calls that this step made" }, counted(calls, "call")),
    median > 0 && html("span", { class: "chip time", title: "The median time of a call" }, duration(median)),
    failures > 0 && html("button", { class: "chip failed", onclick: () => showFailures(name) }, counted(failures, "failure")),
    refused > 0 && html("span", { class: "chip failed" }, counted(refused, "refusal")),
  ];
}

const breakable = (name) => name.split(/(?<=[._])/).map((part) => [part, html("wbr")]);

class Graph {
  constructor(steps, edges) {
    this.steps = new Map(steps.map((step) => [step.name, step]));
    this.children = Map.groupBy(steps, (step) => (this.steps.has(step.parent) ? step.parent : null));
    this.edges = edges
      .filter(([from, to]) => this.steps.has(from) && this.steps.has(to))
      .map(([from, to, onError]) => ({ from, to, onError, lanes: [] }));
    this.counts = new Map(steps.map((step) => [step.name, html("p")]));
    this.boxes = new Map();
    this.arrows = svg("svg", { "aria-hidden": "true" });
    this.element = html("div", { class: "graph" }, this.rows(null), this.arrows);
  }

  /** The step, or the one around it, that is directly inside `parent`. */
  within(parent, name) {
    const step = this.steps.get(name);
    return !step || step.parent === parent ? step?.name : this.within(parent, step.parent);
  }

  /** Each step goes one row below the lowest that it follows. An arrow gets an empty lane in each row that it skips. */
  rows(parent) {
    const cells = new Map();
    const rows = [];
    const add = (depth, element, above) => {
      const cell = { depth, element, above };
      (rows[depth] ??= []).push(cell);
      return cell;
    };
    for (const step of this.children.get(parent) ?? []) {
      const incoming = this.edges.filter(({ to }) => this.within(parent, to) === step.name);
      const sources = incoming.map((edge) => [edge, cells.get(this.within(parent, edge.from))]).filter(([, cell]) => cell);
      const depth = Math.max(-1, ...sources.map(([, cell]) => cell.depth)) + 1;
      const above = sources.map(([edge, cell]) => {
        edge.leaves = cell.element;
        while (cell.depth < depth - 1) {
          cell = add(cell.depth + 1, html("div", { class: "lane" }), [cell]);
          edge.lanes.push(cell.element);
        }
        return cell;
      });
      cells.set(step.name, add(depth, this.box(step), above));
    }
    return rows.map(inOrder);
  }

  box(step) {
    const inner = this.rows(step.name);
    const label = html(
      "div",
      { class: "label", title: `${step.name}, line ${step.line}` },
      html("b", {}, breakable(step.kind)),
      html("small", {}, breakable(step.note)),
      this.counts.get(step.name),
    );
    this.boxes.set(step.name, html("div", { class: inner.length ? "step holder" : "step" }, label, inner));
    return this.boxes.get(step.name);
  }

  drawArrows() {
    const origin = this.element.getBoundingClientRect();
    const frame = (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return { x: x + width / 2 - origin.x, top: y - origin.y, bottom: y + height - origin.y };
    };
    const arrows = this.edges.map(({ from, to, onError, leaves, lanes }) => {
      const start = frame(this.boxes.get(from));
      const rowEnd = leaves ? frame(leaves.parentElement).bottom : start.bottom;
      const stretches = [{ x: start.x, top: start.bottom, bottom: rowEnd }, ...lanes.map(frame)];
      return arrow(stretches, frame(this.boxes.get(to)), onError);
    });
    update(this.arrows, arrows);
  }
}

/** Each cell goes as near as it can to those above it, so that few arrows cross. */
function inOrder(cells) {
  const wanted = ({ above }) => above.reduce((sum, cell) => sum + cell.position, 0) / (above.length || 1);
  cells.sort((one, other) => wanted(one) - wanted(other));
  cells.forEach((cell, at) => (cell.position = at - (cells.length - 1) / 2));
  const steps = cells.filter(({ element }) => !element.matches(".lane")).length;
  return html("div", { class: steps > 2 ? "row crowded" : "row" }, cells.map((cell) => cell.element));
}

/** Straight down each of the stretches, with a curve from one to the next. */
function arrow(stretches, end, onError) {
  const path = [...stretches, { x: end.x, top: end.top - 5, bottom: end.top - 5 }].map(({ x, top, bottom }, at) => {
    const last = stretches[at - 1];
    const middle = last && (last.bottom + top) / 2;
    return `${last ? `C${last.x},${middle} ${x},${middle} ` : "M"}${x},${top}V${bottom}`;
  });
  const head = `${end.x - 4},${end.top - 6} ${end.x + 4},${end.top - 6} ${end.x},${end.top}`;
  const label = onError && svg("text", { x: end.x + 8, y: end.top - 4 }, "on error");
  return svg("g", { class: onError && "on-error" }, svg("path", { d: path.join("") }), svg("polygon", { points: head }), label);
}
