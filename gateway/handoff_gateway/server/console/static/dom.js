// Building the page. A string given to any function here becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.quiet", { href }, "text")`. The attributes are optional; `onclick` and its kin listen. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, rest);
}

function build(element, classes, rest) {
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(element.style, value); // The CSP bars the attribute.
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replace an element's children, leaving out null, false and empty strings. */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

const drawn = new WeakMap();

/** Fill an element only if `data` has changed, so that polling disturbs no focus or selection. */
export function redraw(element, data, render) {
  const signature = JSON.stringify(data);
  if (drawn.get(element) === signature) return false;
  drawn.set(element, signature);
  const focusable = () => [...element.querySelectorAll("a, button, summary")];
  const focused = focusable().indexOf(document.activeElement);
  fill(element, render(data));
  focusable()[focused]?.focus({ preventScroll: true });
  return true;
}

/** Make `parent` hold one element for each item, keeping those that it has for the same key. */
export function redrawList(parent, items, { key, create, render }) {
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const wanted = new Set(items.map(key));
  for (const [name, child] of old) if (!wanted.has(name)) child.remove();
  items.forEach((item, index) => {
    const child = old.get(key(item)) ?? create();
    child.dataset.key = key(item);
    redraw(child, item, render);
    if (parent.children[index] !== child)
      parent.insertBefore(child, parent.children[index] ?? null);
  });
}
