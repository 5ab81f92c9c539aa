// Elements are built here, and text only ever becomes a text node.

import { sentence } from "./format.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties Or just its classes.
 * @param {...(Child | Child[])} children
 */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? properties && { className: properties } : properties);
  return fill(element, ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...(Child | Child[])} children
 */
export function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat()) if (child) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

/**
 * Runs `action` unless it is running already, and shows its failure.
 * @param {Element} control
 * @param {() => unknown} action
 */
async function attempt(control, action) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    complain(error);
  }
  control.ariaBusy = null;
}

/** @param {Child | Child[]} label @param {() => unknown} action @param {string} [look] */
export function button(label, action, look = "") {
  const element = h("button", { type: "button", className: `button ${look}` }, label);
  // The second click of a double one may land on the next question, which nobody has read yet.
  element.onclick = ({ detail }) => detail < 2 && attempt(element, action);
  return element;
}

/** @param {Node} picture @param {string} name @param {() => unknown} action @param {string} [look] */
export function iconButton(picture, name, action, look = "") {
  return Object.assign(button(picture, action, `icon-only ${look}`), { ariaLabel: name, title: name });
}

/** @param {string} className @param {() => unknown} action @param {...(Child | Child[])} children */
export function form(className, action, ...children) {
  const element = h("form", className, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    attempt(element, action);
  };
  return element;
}

export const toasts = h("div", { className: "toasts", role: "status" });

/** @param {Child | Child[]} content @param {string} [look] */
export function toast(content, look = "") {
  const element = h("div", `toast ${look}`, content);
  toasts.replaceChildren(element);
  setTimeout(() => element.remove(), 6000);
}

/** @param {unknown} error */
export const explain = (error) => sentence(error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const complain = (error) => toast(explain(error), "bad");

/**
 * Asks before what cannot be undone.
 * @param {string} question @param {string} consequence @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  const choices = [button("Go back", () => dialog.close()), button(verb, () => dialog.close("yes"), "primary danger")];
  const content = [h("h2", "", question), h("p", "", consequence), h("div", "actions", choices)];
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { ariaLabel: question }, content);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
