// Describes elements, and changes the page as little as it takes to match a description.
//
// Elements that stay are never made again, so scroll, focus, selection and typed text survive an
// update. Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";

/** What each node was last drawn from. @type {WeakMap<Node, {key: string, attrs: Attrs}>} */
const drawn = new WeakMap();

/**
 * `spec` is a tag with classes, as in `div.card.wide`. Of the attributes, `key` names the element
 * among its siblings, `onNAME` handles an event, and `style` is an object.
 * @param {string} spec @param {Attrs | null} [attrs] @param {Child[]} children @returns {VNode}
 */
export function h(spec, attrs, ...children) {
  const [tag, ...classes] = spec.split(".");
  const all = [...classes, attrs?.class].filter(Boolean).join(" ");
  return { tag, attrs: all ? { ...attrs, class: all } : (attrs ?? {}), children };
}

/** @param {Element} root @param {Child} wanted */
export function render(root, wanted) {
  const focused = document.activeElement;
  const selection = getSelection();
  patch(root, [wanted], selection && !selection.isCollapsed ? selection.getRangeAt(0) : null);
  // A row that changes places is taken out and put back, which blurs it.
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/**
 * A child with no key goes by its place, in which absent siblings count too.
 * @param {Child[]} children @param {string} place @param {Map<string, VNode | string>} flat
 */
function flatten(children, place, flat) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) {
      flatten(child, `${place}${index}.`, flat);
    } else if (typeof child === "string" || typeof child === "number") {
      flat.set(place + index, String(child));
    } else if (child) {
      let key = `${child.tag} ${child.attrs.key === undefined ? place + index : `=${child.attrs.key}`}`;
      while (flat.has(key)) key += "+";
      flat.set(key, child);
    }
  });
  return flat;
}

/** @param {Element} parent @param {Child[]} children @param {Range | null} selected */
function patch(parent, children, selected) {
  const wanted = flatten(children, "", new Map());
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (key !== undefined && wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? create(parent, child);
    if (typeof child === "string") {
      // Selected text stands still, so that it can be copied.
      if (node.nodeValue !== child && !selected?.intersectsNode(node)) node.nodeValue = child;
    } else if (node instanceof HTMLElement || node instanceof SVGElement) {
      update(node, drawn.get(node)?.attrs ?? {}, child.attrs);
      patch(node, child.children, selected);
    }
    drawn.set(node, { key, attrs: typeof child === "string" ? {} : child.attrs });
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Element} parent @param {VNode | string} child @returns {ChildNode} */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/** @param {HTMLElement | SVGElement} element @param {Attrs} before @param {Attrs} after */
function update(element, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    const value = after[name];
    if (value === before[name] || name === "key") continue;
    if (name.startsWith("on")) {
      Reflect.set(element, name, value ?? null);
    } else if (name === "style") {
      for (const property of Object.keys({ ...Object(before.style), ...Object(value) })) {
        element.style.setProperty(property, Object(value)[property] ?? "");
      }
    } else if (value === false || value === null || value === undefined) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}
