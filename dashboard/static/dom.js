// Builds the page and updates it in place. A string can only ever become a text node or an attribute's value.

/** `h("a.big", {href}, "text", child)`. The attributes are optional, and empty children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  const { style = {}, ...attributes } = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name === "key" ? "data-key" : name, value);
  }
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  node.append(...rest.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Makes `parent`'s children like `wanted`, keeping the nodes that are there, so focus, scroll and selection stay. */
export function update(parent, wanted) {
  const present = Map.groupBy([...parent.childNodes], identity);
  const pairs = wanted.map((node) => [present.get(identity(node))?.shift(), node]);
  for (const leftover of [...present.values()].flat()) leftover.remove();
  pairs.forEach(([old, node], index) => {
    if (old) updateNode(old, node);
    const here = parent.childNodes[index] ?? null;
    if (here !== (old ?? node)) parent.insertBefore(old ?? node, here);
  });
}

function updateNode(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (!node.data.startsWith(old.data)) old.data = node.data;
    else if (node.length > old.length) old.appendData(node.data.slice(old.length));
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = value ?? ""; // The page's policy forbids setting it as an attribute.
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = node.onclick;
  update(old, [...node.childNodes]);
}
