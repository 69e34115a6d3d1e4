// Failures by cause. What is open stays open while the run goes on.

import { ask, command, counted, html, lastParts, moreButton, number, region } from "./dom.js";

export function failureList() {
  const head = region(html("div"), drawHead);
  const list = html("div");
  const foot = region(html("div", { class: "quiet" }), drawFoot);
  let groups = new Map();
  return {
    element: html("section", { class: "card failures" }, head.element, list, foot.element),
    show({ id, status, failed, failures, retryable }, causes) {
      head.show({ id, none: !failed && !failures, retryable: retryable && status !== "running" });
      groups = new Map(causes.map((cause) => [cause.id, groups.get(cause.id) ?? group(id, cause)]));
      causes.forEach((cause) => groups.get(cause.id).count.show(cause.count));
      const elements = [...groups.values()].map((each) => each.element);
      if (elements.length !== list.children.length || elements.some((each, at) => each !== list.children[at])) {
        list.replaceChildren(...elements);
      }
      foot.show({ others: causes.reduce((left, cause) => left - cause.count, failures), unlisted: failed - failures });
    },
    reveal(step) {
      const found = [...groups.values()].filter((each) => each.step === step);
      groups.forEach((each) => (each.element.open = each === found[0]));
      found[0]?.element.scrollIntoView({ block: "nearest" });
    },
  };
}

function drawHead({ id, none, retryable }) {
  return [
    html("h2", {}, "Failures", retryable && command(`fanfold runs retry ${id}`)),
    none && html("p", { class: "empty" }, "No failures."),
  ];
}

function drawFoot({ others, unlisted }) {
  const why = "they share a parent's failure, belong to a split that is still open, or were refused to a caller";
  return [
    others > 0 && html("p", {}, `And ${counted(others, "failure")} with rarer causes, which fanfold runs failures lists.`),
    unlisted > 0 && html("p", {}, `Not listed, ${counted(unlisted, "failed item")}: ${why}.`),
  ];
}

/** A `details` whose content is fetched when it is first opened. */
function disclosure(kind, summary, load) {
  const element = html("details", { class: kind }, html("summary", {}, summary));
  element.addEventListener("toggle", async () => element.append(await load()), { once: true });
  return element;
}

function group(run, cause) {
  const count = region(html("span", { class: "chip failed" }), number);
  const place = [cause.step, cause.location && lastParts(cause.location, 1)].filter(Boolean).join(" · ");
  const summary = [count.element, html("span", { class: "words" }, cause.error, html("small", {}, place))];
  return { count, step: cause.step, element: disclosure("cause", summary, () => pages(run, cause)) };
}

function pages(run, cause) {
  const rows = html("div");
  const more = moreButton(async (after) => {
    const { failures, next } = await ask(`runs/${run}/causes/${cause.id}?after=${after}`);
    rows.append(...failures.map((failure) => row(run, failure)));
    return next;
  });
  return html("div", { class: "items" }, rows, more);
}

function row(run, { id, path: [record, ...ordinals], item }) {
  const where = record === undefined ? "the input" : `record ${record}${ordinals.length ? `, item ${ordinals.join(".")}` : ""}`;
  const summary = [html("span", {}, where), html("code", {}, item)];
  return disclosure("failure", summary, async () => drawFailure(await ask(`runs/${run}/failures/${id}`)));
}

function drawFailure({ error, status, attempts, item, context, location, excerpt, traceback, retryable }) {
  const facts = [status && `status ${status}`, attempts > 1 && `${attempts} attempts`, !retryable && "a retry cannot run it again"];
  const part = (title, ...content) => html("div", {}, html("h3", {}, title), content);
  const slots = context.map(([name, value]) => html("pre", {}, html("i", {}, `${name}: `), value));
  return html(
    "div",
    { class: "detail" },
    html("p", { class: "failed" }, error, html("small", {}, facts.filter(Boolean).join(" · "))),
    part("Item", html("pre", {}, item)),
    part("Parent context", slots.length ? slots : html("pre", { class: "quiet" }, "none")),
    location && part(html("code", { title: location }, lastParts(location, 1)), excerpt && drawExcerpt(excerpt)),
    traceback && part("Traceback", html("pre", {}, traceback)),
  );
}

function drawExcerpt({ first, line, lines }) {
  const drawLine = (text, at) => html(first + at === line ? "mark" : "span", {}, html("i", {}, `${first + at}`), text);
  return html("pre", { class: "excerpt" }, lines.map(drawLine));
}
