// The list of runs.

import { amend, parameters, place } from "./address.js";
import { html, update } from "./dom.js";
import { card, counted, countFigures, duration, empty, inWords, joined, lastParts, moment, number } from "./widgets.js";
import { OUTCOMES, pager, portsOf, searchBox, statusBadge, table, titleOf } from "./widgets.js";

const STATUSES = ["running", "succeeded", "finished_with_failures", "failed", "interrupted", "unreadable"];

export function runsPage(refresh) {
  document.title = "Runs · fanfold";
  const change = (fields) => {
    amend({ after: 0, ...fields });
    refresh();
  };
  const search = searchBox("Search by id, flow, file or reason", place().search, (text) => change({ search: text }));
  const [filters, list] = [html("span"), html("div")];
  const show = (answer) => {
    const statuses = STATUSES.map((status) => [status, inWords(status)]);
    update(filters, filter("status", statuses, change), filter("flow", flowNames(answer.flows), change));
    update(list, answer.unreadable > 0 && drawWarning(answer.unreadable), card("runs", drawList(answer, change)));
  };
  const element = html("div", {}, html("h1", {}, "Runs"), html("div", { class: "filters" }, search, filters), list);
  return { path: () => `runs?${parameters(place())}`, element, show };
}

/** A flow has its whole path only where its folder does not tell it from another. */
function flowNames(flows) {
  const byName = Map.groupBy(flows, (flow) => lastParts(flow, 2));
  return [...byName].flatMap(([name, alike]) => alike.map((flow) => [flow, alike.length > 1 ? flow : name]));
}

function filter(field, choices, change) {
  const chosen = place()[field] ?? "";
  const option = ([value, text]) => html("option", { value, selected: value === chosen, "data-key": value }, text);
  const oninput = ({ target }) => change({ [field]: target.value });
  return html("select", { "aria-label": field, oninput }, [["", `Any ${field}`], ...choices].map(option));
}

function drawWarning(count) {
  const link = html("a", { href: "#status=unreadable" }, `${counted(count, "journal")} cannot be read`);
  return html("p", { class: "banner" }, link);
}

function drawList({ runs, found, total, page_size: size }, change) {
  if (!total) return empty("No runs yet. Start one with ", html("code", {}, "fanfold run FLOW"), ".");
  const after = Number(place().after ?? 0);
  const back = after > 0 && (() => change({ after: Math.max(after - size, 0) }));
  const forward = after + size < found && (() => change({ after: after + size }));
  return [
    runs.length ? table(["flow", "status", "started"], ["time", ...OUTCOMES], runs.map(row)) : empty("No run matches."),
    pager(`${number(after + 1)} to ${number(after + runs.length)} of ${number(found)}`, back, forward),
  ];
}

function row(run) {
  const isReadable = run.status !== "unreadable";
  const name = isReadable
    ? [html("a", { href: `#run=${run.id}`, title: run.flow }, titleOf(run)), html("small", {}, joined(run.id, portsOf(run)))]
    : [run.id, html("small", {}, run.reason)];
  const figures = isReadable ? [{ text: duration(run.seconds) }, ...countFigures(run)] : Array(5).fill({});
  return { key: run.id, cells: [name, statusBadge(run.status), moment(run.started)], figures };
}
