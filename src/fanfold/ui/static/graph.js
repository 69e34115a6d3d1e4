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
      steps.length ? html("div", { class: "scroller" }, graph.element) : html("p", { class: "empty" }, "It has no steps."),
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

class Graph {
  constructor(steps, edges, reveal) {
    this.steps = new Map(steps.map((step) => [step.name, step]));
    this.children = Map.groupBy(steps, (step) => (this.steps.has(step.parent) ? step.parent : null));
    this.edges = edges.filter((ends) => ends.every((name) => this.steps.has(name)));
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

  /** Each step goes one row below the lowest that it follows. */
  rows(parent) {
    const depths = new Map();
    const edges = this.edges.map((ends) => ends.map((name) => this.within(parent, name)));
    const rows = [];
    for (const step of this.children.get(parent) ?? []) {
      const above = edges.filter(([, to]) => to === step.name).map(([from]) => depths.get(from) ?? -1);
      depths.set(step.name, Math.max(-1, ...above) + 1);
      (rows[depths.get(step.name)] ??= html("div", { class: "row" })).append(this.box(step));
    }
    return rows;
  }

  box(step) {
    const inner = this.rows(step.name);
    const label = html(
      "div",
      { class: "label", title: `${step.name}, line ${step.line}` },
      html("b", {}, step.kind),
      html("small", {}, step.name),
      this.counts(step),
    );
    const kinds = ["step", inner.length && "holder", step.failures && "failing"].filter(Boolean).join(" ");
    this.boxes.set(step.name, html("div", { class: kinds }, label, inner));
    return this.boxes.get(step.name);
  }

  counts({ name, items, calls, failures }) {
    const chips = [
      items > 0 && html("span", { class: "chip", title: "Items that this step made" }, counted(items, "item")),
      calls > 0 && html("span", { class: "chip", title: "Every attempt counts" }, counted(calls, "call")),
      failures > 0 && html("button", { class: "chip failed", click: () => this.reveal(name) }, counted(failures, "failure")),
    ];
    return chips.some(Boolean) && html("p", {}, chips);
  }

  drawArrows() {
    const origin = this.element.getBoundingClientRect();
    const frame = (name) => {
      const { x, y, width, height } = this.boxes.get(name).getBoundingClientRect();
      return new DOMRect(x - origin.x, y - origin.y, width, height);
    };
    const plain = [...this.steps.keys()].filter((name) => !this.children.has(name)).map(frame);
    this.arrows.replaceChildren(...this.edges.map(([from, to]) => arrow(frame(from), frame(to), plain)));
  }
}

/** It goes round the steps that stand between its ends. */
function arrow(from, to, steps) {
  const [startX, endX] = [from.x + from.width / 2, to.x + to.width / 2];
  const between = steps.filter(
    (step) => step.top > from.bottom && step.bottom < to.top && step.right > Math.min(startX, endX) && step.left < Math.max(startX, endX),
  );
  const points = [[startX, from.bottom]];
  if (between.length) {
    const side = Math.max(...between.map((step) => step.right)) + 9;
    points.push([side, Math.min(...between.map((step) => step.top))], [side, Math.max(...between.map((step) => step.bottom))]);
  }
  points.push([endX, to.top - 5]);
  const curves = points.slice(1).map(([x, y], at) => {
    const [lastX, lastY] = points[at];
    return `C${lastX},${(lastY + y) / 2} ${x},${(lastY + y) / 2} ${x},${y}`;
  });
  return svg(
    "g",
    {},
    svg("path", { d: `M${points[0]}${curves.join("")}` }),
    svg("polygon", { points: `${endX - 4},${to.top - 6} ${endX + 4},${to.top - 6} ${endX},${to.top}` }),
  );
}
