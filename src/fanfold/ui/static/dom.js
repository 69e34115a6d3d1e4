// Elements are built from nodes and strings, never from markup, so data always stays text.

const EVENTS = ["onclick", "oninput"];
const nodes = (children) => [children].flat(Infinity).filter(Boolean);

/** A style is set as a property, since the page's policy refuses the attribute. */
function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value != null && value !== false) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Gives an element this content by changing only what differs, so that the focus, a selection and a scroll position
 * survive a refresh. A child with a `data-key` is recognised wherever it has moved to.
 */
export function update(element, ...children) {
  const focused = document.activeElement;
  updateChildren(element, nodes(children).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function updateChildren(element, wanted) {
  const spare = Map.groupBy(element.childNodes, kindOf);
  const kept = wanted.map((node) => updated(spare.get(kindOf(node))?.shift(), node));
  [...spare.values()].flat().forEach((node) => node.remove());
  kept.forEach((node, at) => node === element.childNodes[at] || element.insertBefore(node, element.childNodes[at] ?? null));
}

function updated(old, node) {
  if (!old) return node;
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  old.getAttributeNames().forEach((name) => node.hasAttribute(name) || old.removeAttribute(name));
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  EVENTS.forEach((name) => (old[name] = node[name]));
  updateChildren(old, [...node.childNodes]);
  return old;
}
