// Builds the tree that the gateway has made of Markdown. It chose the tags, and checked the links.

import { h, iconButton, toast } from "./dom.js";
import { icon } from "./icons.js";

/** @typedef {string | {tag: keyof HTMLElementTagNameMap, detail?: string, children: Markup[]}} Markup */

/** It has brackets only in pairs, and ends before a sentence's punctuation, also the full-width kind. */
const BARE_LINK = /(https?:\/\/(?:[^\s<>"()\u3001-\u3003\uff01-\uff1f]|\([^\s<>"()]*\))+(?<![.,:;!?'\]]))/;

/** @param {Markup[]} blocks */
export function prose(blocks) {
  return h("div", { className: "prose", dir: "auto" }, blocks.map(build));
}

/** @param {Markup} node @returns {Node} */
export function build(node) {
  if (typeof node === "string") return h("span", "", linked(node));
  const { tag, detail = "", children } = node;
  switch (tag) {
    case "a":
      return link(detail, children.map(words).join("") || detail);
    case "code":
      return h("code", "", words(node));
    case "pre":
      return codeBlock(words(node).replace(/\n$/, ""));
    case "table":
      return h("div", { className: "scrolls", tabIndex: 0 }, h("table", "", children.map(build)));
    case "ol":
      return h("ol", { start: Number(detail) }, children.map(build));
    default:
      return h(tag, detail, children.map(build));
  }
}

/** @param {string} text */
export function linked(text) {
  return text.split(BARE_LINK).map((part, index) => (index % 2 ? link(part, part) : part));
}

/** @param {string} text */
export function codeBlock(text) {
  // Only a page on HTTPS or on loopback has the clipboard.
  const copy = "clipboard" in navigator && iconButton(icon("copy"), "Copy", () => copyText(text), "quiet");
  return h("div", "code", h("pre", { tabIndex: 0, dir: "ltr" }, text), copy);
}

/** @param {string} text */
async function copyText(text) {
  await navigator.clipboard.writeText(text);
  toast("Copied.");
}

/** @param {string} href @param {string} text */
function link(href, text) {
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);
}

/** @param {Markup} node @returns {string} */
function words(node) {
  return typeof node === "string" ? node : node.children.map(words).join("");
}
