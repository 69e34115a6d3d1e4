// Chooses the page from the address, and keeps it up to date.

import { place } from "./address.js";
import { ask } from "./api.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";

const POLL_MILLISECONDS = 1000;
const problem = document.getElementById("problem");
let page;
let timer;
let polls = 0;

/** A poll that a later one has overtaken shows nothing. */
async function poll() {
  const own = ++polls;
  clearTimeout(timer);
  try {
    const answer = document.hidden && page.isShown ? null : await ask(page.path());
    if (own !== polls) return;
    if (answer) page.show(answer);
    page.isShown = true;
    problem.textContent = "";
  } catch (error) {
    if (own !== polls) return;
    if (problem.textContent !== error.message) problem.textContent = error.message;
  }
  timer = setTimeout(poll, POLL_MILLISECONDS);
}

function navigate() {
  page = place().run ? runPage() : runsPage(poll);
  document.querySelector("main").replaceChildren(page.element);
  poll();
}

addEventListener("hashchange", navigate);
addEventListener("unhandledrejection", (event) => (problem.textContent = event.reason.message));
navigate();
