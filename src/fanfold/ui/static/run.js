// One run: how it stands, its flow, its throughput, its calls, its failures and its history.

import { amend, place } from "./address.js";
import { drawChart } from "./chart.js";
import { html, update } from "./dom.js";
import { failureList } from "./failures.js";
import { flowGraph } from "./graph.js";
import { card, counted, countFigures, duration, joined, moment, note, number } from "./widgets.js";
import { OUTCOMES, portsOf, shares, statusBadge, table, titleOf, wayTo } from "./widgets.js";

export function runPage() {
  const [top, calls, chart, history] = [html("div"), html("div"), html("div"), html("div")];
  const failures = failureList();
  const graph = flowGraph(failures.showStep);
  const columns = [html("div", {}, graph.element, calls), html("div", {}, chart, failures.element, history)];
  const element = html("div", { hidden: true }, top, html("div", { class: "columns" }, columns));
  const show = (run) => {
    if (place().run !== run.id) amend({ run: run.id }); // `last` would turn into another run while it is read.
    document.title = `${titleOf(run)} ${run.id} · fanfold`;
    element.hidden = false;
    update(top, drawHead(run), Object.entries(run.conditions.paused).map(drawPause), drawCounts(run), drawTokens(run));
    update(chart, card("chart", drawChart(run.samples)));
    update(calls, drawCalls(run));
    update(history, drawHistory(run.executions));
    graph.show(run);
    failures.show(run);
  };
  return { path: () => `runs/${encodeURIComponent(place().run)}`, element, show };
}

function drawHead(run) {
  const retried = Object.values(run.retried).reduce((sum, count) => sum + count, 0);
  const kind = joined({ map: "fanfold.map", python: "Python flow" }[run.dialect] ?? run.dialect, run.is_on_temporal && "on Temporal");
  const time = html("span", { class: "clock", title: "Time at work" }, duration(run.seconds));
  const waiting = run.conditions.waiting_on && html("small", {}, `waiting on ${run.conditions.waiting_on}`);
  const facts = joined(`run ${run.id}`, kind, portsOf(run), retried && `${number(retried)} retried`, moment(run.started));
  return html(
    "div",
    { class: "head" },
    html("h1", { title: run.flow }, html("span", {}, titleOf(run)), statusBadge(run.status), waiting),
    html("p", { class: "quiet" }, `${facts} · `, time),
    drawService(run),
    run.reason && html("p", { class: "reason" }, run.reason),
    run.resume && wayTo("carry on", run.resume),
  );
}

function drawService({ is_service: isService, conditions: { addresses, connections, lag } }) {
  const role = addresses.length ? `A server, listening on ${addresses.join(", ")}` : isService && "A service, which runs until it is stopped";
  const chip = ([name, isUp]) => html("span", { class: `chip ${isUp ? "succeeded" : "failed"}` }, `${name}: ${isUp ? "up" : "down"}`);
  const chips = [...Object.entries(connections).map(chip), lag !== null && html("span", { class: "chip" }, `${counted(lag, "record")} behind`)];
  return (role || chips.some(Boolean)) && html("p", { class: "service", "data-key": "service" }, role, chips);
}

function drawPause([service, cause]) {
  const words = `The run probes it, and carries on when it answers.${cause && ` Its last error: ${cause}`}`;
  return html("p", { class: "banner", role: "status" }, html("b", {}, `Paused: ${service} is unavailable. `), words);
}

function drawCounts(run) {
  const tile = (outcome) =>
    html("div", { class: run[outcome] ? outcome : "quiet" }, html("b", {}, number(run[outcome])), html("span", {}, outcome));
  return card("counts", OUTCOMES.map(tile), shares(Object.fromEntries(OUTCOMES.map((outcome) => [outcome, run[outcome]]))));
}

function drawTokens({ tokens, token_budget: budget }) {
  if (!tokens && !budget) return null;
  const { read = 0, written = 0, unconfirmed = 0 } = tokens ?? {};
  const used = read + written + unconfirmed;
  const parts = joined(`${number(read)} read`, `${number(written)} written`, unconfirmed && `at most ${number(unconfirmed)} for requests with no reply`);
  const total = budget ? `${number(used)} of a budget of ${number(budget)}` : `${number(used)}, with no budget`;
  return card("tokens", html("h2", {}, `Tokens: ${total}`, html("small", {}, parts)), budget && shares({ pending: used, unused: budget - used }));
}

function drawCalls({ calls, dialect, is_on_temporal: isOnTemporal }) {
  if (!calls.length) return null;
  const row = ({ step, count, median, p95, longest, seconds, waited }) => {
    const times = [median, p95, longest, seconds, waited].map((time) => ({ text: time ? duration(time) : "–" }));
    return { key: step, cells: [step], figures: [{ text: number(count) }, ...times] };
  };
  return card(
    "calls",
    html("h2", {}, "Time in calls", html("small", {}, "steps that only compute are not timed")),
    table(["step"], ["calls", "median", "95%", "longest", "total", "queued"], calls.map(row)),
    note("A call's time covers all its attempts. Calls overlap, so a total can be more than the run's time."),
    dialect === "map" && note("In a map it also covers the wait for a turn."),
    isOnTemporal && note("The calls of Temporal's workers are left out."),
  );
}

function drawHistory(executions) {
  if (executions.length < 2 && executions.every(({ kind }) => kind === "run")) return null;
  const row = ({ kind, started, status, seconds, counts, version }, at) => {
    const isEdited = at > 0 && version !== executions[at - 1].version;
    const name = [joined(kind, isEdited && "flow edited"), html("small", {}, moment(started, "medium"))];
    return { key: started, cells: [name, statusBadge(status)], figures: [{ text: duration(seconds) }, ...countFigures(counts)] };
  };
  const title = html("h2", {}, "History", html("small", {}, "with the run's counts after each"));
  return card("history", title, table(["", "status"], ["time", ...OUTCOMES], executions.map(row)));
}
