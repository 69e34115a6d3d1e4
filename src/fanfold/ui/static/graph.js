// The flow as a graph. The browser lays the steps out in rows, and the arrows are then drawn between them.

import { counted, html, region, svg } from "./dom.js";

export function flowGraph(reveal) {
  const element = html("section", { class: "card flow" });
  let drawArrows = () => {};
  const { show } = region(element, ({ steps, edges, retried }) => {
    const graph = new Graph(steps, edges, reveal);
    drawArrows = () => graph.drawArrows();
    return [
      html("h2", {}, "Flow", retried && html("small", {}, "item counts leave retries out")),
      steps.length ? html("div", { class: "scroller" }, graph.element) : html("p", { class: "empty" }, "This run has no steps."),
    ];
  });
  new ResizeObserver(() => drawArrows()).observe(element);
  return {
    element,
    show(flow) {
      const scrolled = element.querySelector(".scroller")?.scrollLeft ?? 0;
      show(flow);
      drawArrows();
      element.querySelector(".scroller")?.scrollTo(scrolled, 0);
    },
  };
}

const breakable = (name) => name.split(/(?<=[._])/).map((part) => [part, html("wbr")]);

class Graph {
  constructor(steps, edges, reveal) {
    this.steps = new Map(steps.map((step) => [step.name, step]));
    this.children = Map.groupBy(steps, (step) => (this.steps.has(step.parent) ? step.parent : null));
    this.edges = edges
      .filter((ends) => ends.every((name) => this.steps.has(name)))
      .map(([from, to]) => ({ from, to, lanes: [] }));
    this.reveal = reveal;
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
      html("small", {}, breakable(step.name)),
      this.counts(step),
    );
    const kinds = ["step", inner.length && "holder", step.failures && "failing"].filter(Boolean).join(" ");
    this.boxes.set(step.name, html("div", { class: kinds }, label, inner));
    return this.boxes.get(step.name);
  }

  counts({ name, items, calls, failures }) {
    const chips = [
      items > 0 && html("span", { class: "chip", title: "Items that this step made" }, counted(items, "item")),
      calls > 0 && html("span", { class: "chip", title: "Calls that this step made" }, counted(calls, "call")),
      failures > 0 && html("button", { class: "chip failed", click: () => this.reveal(name) }, counted(failures, "failure")),
    ];
    return chips.some(Boolean) && html("p", {}, chips);
  }

  drawArrows() {
    const origin = this.element.getBoundingClientRect();
    const frame = (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return { x: x + width / 2 - origin.x, top: y - origin.y, bottom: y + height - origin.y };
    };
    const arrows = this.edges.map(({ from, to, leaves, lanes }) => {
      const start = frame(this.boxes.get(from));
      const rowEnd = leaves ? frame(leaves.parentElement).bottom : start.bottom;
      return arrow([{ x: start.x, top: start.bottom, bottom: rowEnd }, ...lanes.map(frame)], frame(this.boxes.get(to)));
    });
    this.arrows.replaceChildren(...arrows);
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
function arrow(stretches, end) {
  const path = [...stretches, { x: end.x, top: end.top - 5, bottom: end.top - 5 }].map(({ x, top, bottom }, at) => {
    const last = stretches[at - 1];
    const middle = last && (last.bottom + top) / 2;
    return `${last ? `C${last.x},${middle} ${x},${middle} ` : "M"}${x},${top}V${bottom}`;
  });
  const head = `${end.x - 4},${end.top - 6} ${end.x + 4},${end.top - 6} ${end.x},${end.top}`;
  return svg("g", {}, svg("path", { d: path.join("") }), svg("polygon", { points: head }));
}
