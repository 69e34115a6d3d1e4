// Failures by cause, or as a search finds them. What is open stays open, and fills up while the run goes on.

import { amend, parameters, place } from "./address.js";
import { Answers } from "./api.js";
import { html, update } from "./dom.js";
import { card, counted, empty, joined, lastParts, note, number, pager, searchBox, wayTo } from "./widgets.js";

export function failureList() {
  const view = new FailureView();
  return { element: view.element, show: (run) => view.show(run), showStep: (step) => view.filter({ step }) };
}

class FailureView {
  answers = new Answers(() => this.draw());
  toggled = new Set();
  /** For each list, the cursors of the pages that it has been turned to. */
  cursors = new Map();
  search = searchBox("Search items, parents and errors", place().search, (search) => this.filter({ search }));
  head = html("div");
  body = html("div");
  element = card("failures", this.head, this.search, this.body);

  show(run) {
    const isFirst = !this.run;
    this.run = run;
    this.answers.expire(run.revision);
    this.draw();
    if (isFirst && place().item) this.element.scrollIntoView();
  }

  filter({ search = "", step }) {
    amend({ search, step, item: null });
    if (this.search.value.trim() !== search) this.search.value = search;
    this.draw();
    this.element.scrollIntoView({ block: "nearest" });
  }

  draw() {
    if (!this.element.isConnected) return;
    const { run } = this;
    const { search, step, item } = place();
    const isFiltered = Boolean(search || step || item);
    this.search.hidden = !run.failures && !search;
    update(this.head, html("h2", {}, "Failures"), run.retry && wayTo("run them again", run.retry));
    update(this.body, isFiltered ? this.found({ search, step, item }) : this.causes(), !isFiltered && drawUnlisted(run));
  }

  causes() {
    if (!this.run.failures) return !this.run.failed && !this.run.refusals.length && empty("No failures.");
    const row = (cause) => {
      const items = () => this.list("failures", { cause: cause.key }, (failure) => this.failure(failure), "None is left.");
      return this.disclosure("cause", cause.key, drawCause(cause), () => html("div", { class: "items" }, items()));
    };
    return this.list("causes", {}, row, "No failures.");
  }

  found(filters) {
    const { step, item } = filters;
    const title = step ? `Those of step ${step}. ` : item ? `Those of the item at ${item}. ` : "Those that match. ";
    const row = (failure) => this.failure(failure, { withError: true, isOpen: Boolean(item) });
    return [
      note(title, html("button", { onclick: () => this.filter({}) }, "Show all")),
      this.list("failures", filters, row, item ? "It has no failure on record. A retry may have fixed it." : "No failure matches."),
    ];
  }

  /** One page of rows, and the way to the others. */
  list(subject, filters, drawRow, ifEmpty) {
    const key = `${subject}?${parameters(filters)}`;
    const cursors = this.cursors.get(key) ?? [0];
    const { answer, error } = this.answers.get(`runs/${this.run.id}/${subject}?${parameters({ ...filters, after: cursors.at(-1) })}`);
    const turn = (turned) => () => {
      this.cursors.set(key, turned);
      this.draw();
    };
    const back = cursors.length > 1 && turn(cursors.slice(0, -1));
    const forward = answer?.next && turn([...cursors, answer.next]);
    const rows = !answer ? drawWait(error) : answer.rows.length ? answer.rows.map(drawRow) : empty(ifEmpty);
    return [html("div", {}, rows), pager(`page ${cursors.length}`, back, forward)];
  }

  /** The content of a `details` is made, and so fetched, only while it is open. */
  disclosure(kind, key, summary, drawContent, isOpenAtFirst = false) {
    const name = `${isOpenAtFirst} ${key}`;
    const open = this.toggled.has(name) !== isOpenAtFirst;
    const onclick = (event) => {
      event.preventDefault();
      if (!this.toggled.delete(name)) this.toggled.add(name);
      this.draw();
    };
    return html("details", { class: kind, open, "data-key": key }, html("summary", { onclick }, summary), open && drawContent());
  }

  failure({ id, address, place: where, step, item, error }, { withError, isOpen } = {}) {
    const key = JSON.stringify([address, step, item]);
    const summary = [html("span", {}, where), html("code", {}, item), withError && html("small", {}, error)];
    const drawContent = () => {
      const { answer, error: problem } = this.answers.get(`runs/${this.run.id}/failures/${id}`, key);
      return answer?.address === address ? drawFailure(this.run.id, answer) : drawWait(problem);
    };
    return this.disclosure("failure", key, summary, drawContent, isOpen);
  }
}

const drawWait = (error) => html("p", { class: error ? "empty failed" : "empty" }, error ?? "Loading…");

function drawCause({ count, error, step, location }) {
  const where = html("small", {}, joined(step, location && lastParts(location, 1)));
  return [html("span", { class: "chip failed" }, number(count)), html("span", { class: "words" }, error, where)];
}

function drawUnlisted({ failed, failures, refusals, is_on_temporal: isOnTemporal, is_service: isService }) {
  const unlisted = refusals.reduce((left, { count, are_items: areItems }) => left - (areItems ? count : 0), failed - failures);
  const reasons = ["they share a parent's failure", isService && "were refused to a caller", isOnTemporal && "are still in Temporal's store"];
  return [
    refusals.length > 0 && html("h3", { class: "refused" }, "Refused requests. Their callers were told, so their items are not kept."),
    refusals.map((refusal) => html("div", { class: "refusal" }, drawCause(refusal))),
    unlisted > 0 && note(`Not listed, ${counted(unlisted, "failed item")}: ${reasons.filter(Boolean).join(", or ")}.`),
  ];
}

function drawFailure(run, { address, error, status, attempts, item, context, location, excerpt, traceback, lacks_retry: lacksRetry }) {
  const facts = joined(status && `status ${status}`, attempts > 1 && `${attempts} attempts`, lacksRetry && "a retry cannot run it again");
  const link = html("a", { href: `#${parameters({ run, item: address })}` }, "Link to this failure");
  const part = (kind, title, ...content) => html("div", { class: kind }, html("h3", {}, title), content);
  const slots = context.map(([name, value]) => html("pre", {}, html("i", {}, `${name}: `), value));
  return html(
    "div",
    { class: "detail" },
    html("p", { class: "failed wide" }, error, html("small", {}, facts, facts && " · ", link)),
    part("item", "Item", html("pre", {}, item)),
    part("context", "Parent context", slots.length ? slots : html("pre", { class: "quiet" }, "none")),
    location && part("wide", html("code", { title: location }, lastParts(location, 1)), excerpt && drawExcerpt(excerpt)),
    traceback && part("wide traceback", "Traceback", html("pre", {}, traceback)),
  );
}

function drawExcerpt({ first, line, lines }) {
  const drawLine = (text, at) => html(first + at === line ? "mark" : "span", {}, html("i", {}, `${first + at}`), html("span", {}, text));
  return html("pre", { class: "excerpt" }, lines.map(drawLine));
}
