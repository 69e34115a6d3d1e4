// Small parts that several pages show.

import { html } from "./dom.js";

export const OUTCOMES = ["succeeded", "failed", "dropped", "pending"];
const TYPING_MILLISECONDS = 250;

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const lastParts = (path, count) => path.split(/[\\/]/).slice(-count).join("/");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const inWords = (status) => status.replaceAll("_", " ");
export const statusBadge = (status) => html("span", { class: `status ${status}` }, inWords(status));
export const empty = (...words) => html("p", { class: "empty" }, words);
export const note = (...words) => html("p", { class: "note" }, words);
export const card = (kind, ...content) => html("section", { class: `card ${kind}`, "data-key": kind }, content);

/** A flow is named with its folder, since many are called `flow.yaml`. */
export const titleOf = (run) => (run.dialect === "map" ? run.flow : lastParts(run.flow, 2));

export function portsOf({ input, output }) {
  const short = (names) => names.split(", ").map((name) => (name.includes("://") ? name : lastParts(name, 1)));
  return [input && short(input).join(", "), output && `→ ${short(output)}`].filter(Boolean).join(" ");
}

export const moment = (time, timeStyle = "short") => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });

export function duration(seconds) {
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Each row is a key, its leading cells and its figures. On a narrow screen each figure is labelled in place. */
export function table(headings, figureHeadings, rows) {
  const figure = ({ text, kind = "" }, at) => html("td", { class: `figure ${kind}`, "data-label": figureHeadings[at] }, text);
  const row = ({ key, cells, figures }) =>
    html("tr", { "data-key": key }, cells.map((cell) => html("td", {}, cell)), figures.map(figure));
  const head = [headings.map((text) => html("th", {}, text)), figureHeadings.map((text) => html("th", { class: "figure" }, text))];
  return html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows.map(row)));
}

export const countFigures = (counts) => OUTCOMES.map((name) => ({ text: number(counts[name]), kind: counts[name] ? name : "quiet" }));

/** A bar of shares, each an amount under its class. */
export function shares(amounts) {
  const share = ([kind, amount]) => amount > 0 && html("i", { class: kind, style: `flex-grow: ${amount}` });
  return html("p", { class: "shares" }, Object.entries(amounts).map(share));
}

/** How to resume or retry: a command to copy, or advice. */
export function wayTo(purpose, { command, advice }) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(command);
    target.textContent = "Copied";
  };
  const shown = command && html("span", { class: "command" }, html("code", {}, command), html("button", { onclick: copy }, "Copy"));
  return html("p", { class: "way", "data-key": purpose }, shown ? [`To ${purpose}: `, shown] : `To ${purpose}, ${advice}.`);
}

export function searchBox(label, value, search) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && search(target.value.trim()), TYPING_MILLISECONDS);
  };
  return html("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

/** `back` and `forward` are missing where there is no such page. A button stays in its place, and so keeps the focus. */
export function pager(words, back, forward) {
  const button = (text, onclick) => html("button", { onclick, "aria-disabled": String(!onclick) }, text);
  return (back || forward) && html("nav", { class: "pager" }, button("Previous", back), html("span", {}, words), button("Next", forward));
}
