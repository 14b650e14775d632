/** @file Makes elements. Strings become text nodes, so nothing here ever parses markup. */

/** @typedef {Node | string | null | undefined | false} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 * @returns {E}
 */
function dress(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if ((value ?? false) !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const part of content) if (part) element.append(part);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Content[]} content
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export const el = (tag, attributes = {}, ...content) =>
  dress(document.createElement(tag), attributes, content);

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Content[]} content
 * @returns {SVGElementTagNameMap[Tag]}
 */
export const svg = (tag, attributes = {}, ...content) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * @param {string} label
 * @param {() => unknown} act
 * @param {Attributes} [attributes]
 * @returns {HTMLButtonElement}
 */
export function button(label, act, attributes = {}) {
  const made = el("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", act);
  return made;
}

/**
 * A form that the browser does not send.
 * @param {() => unknown} act
 * @param {Content[]} content
 * @returns {HTMLFormElement}
 */
export function form(act, ...content) {
  const made = el("form", {}, ...content);
  made.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
  return made;
}

/**
 * Gives `parent` this content, and keeps each child that is the same already, so that a
 * refresh takes neither the focus nor a selection.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function patch(parent, ...content) {
  const wanted = [...el("div", {}, ...content).childNodes];
  const present = [...parent.childNodes];
  wanted.forEach((node, place) => {
    if (!present[place]) parent.append(node);
    else if (!present[place].isEqualNode(node)) present[place].replaceWith(node);
  });
  for (const node of present.slice(wanted.length)) node.remove();
}

/**
 * An element of `index.html`.
 * @param {string} id
 * @returns {HTMLElement}
 */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
