// Elements are built from nodes and strings, never from markup, so data always stays text.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** An element that is drawn again only when its data changes, so that a selection in it survives a poll. */
export function region(element, draw) {
  let shown;
  const show = (data) => {
    const text = JSON.stringify(data);
    if (text !== shown) element.replaceChildren(...[draw(data)].flat(2).filter(Boolean));
    shown = text;
  };
  return { element, show };
}

export async function ask(path) {
  const reply = await fetch(`api/${path}`).catch(() => {
    throw new Error("fanfold ui is not answering");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const lastParts = (path, count) => path.split(/[\\/]/).slice(-count).join("/");
export const statusBadge = (status) => html("span", { class: `status ${status}` }, status.replaceAll("_", " "));

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function command(text) {
  const copy = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  return html("span", { class: "command" }, html("code", {}, text), html("button", { click: copy }, "Copy"));
}

/** A button that fetches the next page, for as long as `load` gives a cursor for one. */
export function moreButton(load) {
  let cursor = 0;
  const button = html("button", { class: "more", hidden: "" }, "Show more");
  button.addEventListener("click", async () => {
    button.disabled = true;
    try {
      cursor = await load(cursor);
      button.hidden = cursor === null;
    } finally {
      button.disabled = false;
    }
  });
  button.click();
  return button;
}
