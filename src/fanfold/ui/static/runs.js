// The list of runs.

import { duration, html, lastParts, moment, number, region, statusBadge } from "./dom.js";

export const OUTCOMES = ["succeeded", "failed", "dropped", "pending"];

export function runsPage(skip) {
  document.title = "Runs · fanfold";
  const list = region(html("section", { class: "card runs" }), draw);
  return { path: `runs?skip=${skip}`, element: html("div", {}, html("h1", {}, "Runs"), list.element), show: list.show };
}

function draw({ runs, next }) {
  if (!runs.length) return html("p", { class: "empty" }, "No runs yet. Start one with ", html("code", {}, "fanfold run FLOW"), ".");
  const headings = [
    ["flow", "run", "status", "started"].map((name) => html("th", {}, name)),
    ["elapsed", ...OUTCOMES].map((name) => html("th", { class: "count" }, name)),
  ];
  return [
    html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, runs.map(row))),
    next && html("a", { class: "more", href: `#skip=${next}` }, "Older runs"),
  ];
}

function row(run) {
  return html(
    "tr",
    {},
    html("td", {}, html("a", { href: `#run=${run.id}`, title: run.flow }, lastParts(run.flow, 2))),
    html("td", {}, html("code", {}, run.id)),
    html("td", {}, statusBadge(run.status)),
    html("td", {}, moment(run.started)),
    html("td", { class: "count" }, duration(run.seconds)),
    OUTCOMES.map((name) => html("td", { class: `count ${run[name] ? name : "quiet"}` }, number(run[name]))),
  );
}
