// Chooses the page from the address, and keeps it up to date.

import { ask } from "./dom.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";

const POLL_MILLISECONDS = 1000;
const problem = document.getElementById("problem");
let page;

async function poll(polled) {
  try {
    const answer = document.hidden && polled.shown ? null : await ask(polled.path);
    if (polled !== page) return;
    if (answer) polled.show(answer);
    polled.shown = true;
    problem.textContent = "";
  } catch (error) {
    if (polled !== page) return;
    problem.textContent = error.message;
  }
  setTimeout(() => poll(polled), POLL_MILLISECONDS);
}

function navigate() {
  const place = new URLSearchParams(location.hash.slice(1));
  page = place.has("run") ? runPage(place.get("run")) : runsPage(Number(place.get("skip")));
  document.querySelector("main").replaceChildren(page.element);
  poll(page);
}

addEventListener("hashchange", navigate);
addEventListener("unhandledrejection", (event) => (problem.textContent = event.reason.message));
navigate();
