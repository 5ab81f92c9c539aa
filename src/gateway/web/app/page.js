// The parts that the pages share.

import { button, explain, fill, h } from "./dom.js";
import { capitalized, fromNow } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */

const TONES = {
  good: ["active", "running", "done", "started", "owner"],
  wary: ["paused", "spent", "awaiting", "deferred", "unknown", "missed", "skipped", "cut", "outside"],
  bad: ["stuck", "failed", "parked", "undelivered"],
};

/** @param {{title: string, about: Child, tools?: Child | Child[]}} head @param {...(Child | Child[])} content */
export function page({ title, about, tools }, ...content) {
  const head = h("header", "", h("div", "", h("h1", "", title), h("p", "", about)), tools);
  return h("div", "scroller", h("div", "page", head, ...content));
}

/** @param {import("./icons.js").IconName} picture @param {string} title @param {string} advice */
export function empty(picture, title, advice) {
  return h("div", "empty", icon(picture), h("h2", "", title), h("p", "", advice));
}

/** @param {string} word @param {string} [label] */
export function badge(word, label = capitalized(word)) {
  const [tone] = Object.entries(TONES).find(([, words]) => words.includes(word)) ?? [""];
  return h("span", `badge ${tone}`, label);
}

/** @param {number | string} time */
export const when = (time) => h("time", { title: new Date(time).toLocaleString() }, fromNow(time));

/** Small facts on one line. @param {...Child} parts */
export const facts = (...parts) =>
  h(
    "p",
    "facts",
    parts.map((part) => part && h("span", "", part)),
  );

/** @param {Child[]} content @param {Child[]} [actions] */
export const row = (content, actions = []) => h("li", "row", h("div", "about", content), h("div", "actions", actions));

/** Nothing if it has no rows. @param {string} title @param {Element[]} rows @param {Child} [footnote] */
export function section(title, rows, footnote) {
  return rows.length > 0 && h("section", "", h("h2", "", title), h("ul", "card", rows), footnote && facts(footnote));
}

/**
 * @template T
 * @param {[string, T][]} choices
 * @param {(value: T) => unknown} choose
 * @param {T} chosen To begin with.
 */
export function tabs(choices, choose, chosen) {
  const buttons = choices.map(([label, value], index) => {
    const press = () => {
      for (const [other, one] of buttons.entries()) one.ariaPressed = String(other === index);
      return choose(value);
    };
    return Object.assign(button(label, press, "quiet"), { ariaPressed: String(value === chosen) });
  });
  return h("div", { className: "tabs", role: "group" }, buttons);
}

/**
 * A part of a page that is fetched, now and at each `reload`. A slow answer never replaces a later one.
 * @param {() => Promise<Child | Child[]>} view
 */
export function loaded(view) {
  const element = h("div", { className: "loaded", tabIndex: -1 });
  let latest = 0;
  async function reload() {
    const mine = ++latest;
    const failure = (/** @type {unknown} */ error) =>
      h("div", "empty", icon("alert"), h("p", "", explain(error)), button("Try again", reload));
    const content = await view().catch(failure);
    if (mine !== latest) return;
    if (element.contains(document.activeElement)) element.focus({ preventScroll: true });
    fill(element, content);
  }
  reload();
  return { element, reload };
}

/**
 * Rows that come a page at a time.
 * @template T
 * @param {(last?: T) => Promise<[T[], boolean]>} fetchAfter Also says whether there are more.
 * @param {(item: T) => Element} view
 * @param {Element | undefined} whenEmpty
 */
export async function paged(fetchAfter, view, whenEmpty) {
  const [list, further] = [h("ul", "card"), button("Show more", extend, "more")];
  /** @type {T | undefined} */
  let last;
  async function extend() {
    const [items, more] = await fetchAfter(last);
    list.append(...items.map(view));
    [last, further.hidden] = [items.at(-1), !more];
  }
  await extend();
  return list.hasChildNodes() ? [list, further] : whenEmpty;
}
