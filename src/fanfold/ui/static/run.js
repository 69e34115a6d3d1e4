// One run: its counts, flow, throughput and failures.

import { drawChart } from "./chart.js";
import { command, duration, html, lastParts, moment, number, region, statusBadge } from "./dom.js";
import { failureList } from "./failures.js";
import { flowGraph } from "./graph.js";
import { OUTCOMES } from "./runs.js";

export function runPage(name) {
  const head = region(html("div", { class: "head" }), drawHead);
  const counts = region(html("section", { class: "card counts" }), drawCounts);
  const chart = region(html("section", { class: "card chart" }), drawChart);
  const failures = failureList();
  const graph = flowGraph(failures.reveal);
  const beside = html("div", {}, chart.element, failures.element);
  const element = html("div", { hidden: "" }, head.element, counts.element, html("div", { class: "columns" }, graph.element, beside));
  const show = ({ graph: flow, samples, causes, ...run }) => {
    document.title = `${lastParts(run.flow, 1)} ${run.id} · fanfold`;
    element.hidden = false;
    head.show(run);
    counts.show(OUTCOMES.map((outcome) => run[outcome]));
    chart.show({ samples, running: run.status === "running" });
    graph.show({ ...flow, retried: Object.keys(run.retried).length > 0 });
    failures.show(run, causes);
  };
  return { path: `runs/${encodeURIComponent(name)}`, element, show };
}

function drawHead(run) {
  const retried = Object.values(run.retried).reduce((sum, count) => sum + count, 0);
  const facts = [`run ${run.id}`, run.dialect, moment(run.started), duration(run.seconds), retried && `${number(retried)} retried`];
  return [
    html("h1", { title: run.flow }, lastParts(run.flow, 1), statusBadge(run.status)),
    html("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    run.reason && html("p", { class: "reason" }, run.reason),
    run.resumable && html("p", {}, "To carry on: ", command(`fanfold runs resume ${run.id}`)),
  ];
}

function drawCounts(counts) {
  const tiles = OUTCOMES.map((outcome, at) =>
    html("div", { class: counts[at] ? outcome : "quiet" }, html("b", {}, number(counts[at])), html("span", {}, outcome)),
  );
  const shares = OUTCOMES.map((outcome, at) => {
    const share = html("i", { class: outcome });
    share.style.flexGrow = counts[at];
    return counts[at] > 0 && share;
  });
  return [tiles, html("p", { class: "shares" }, shares)];
}
