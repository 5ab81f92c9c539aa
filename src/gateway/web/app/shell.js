// What surrounds every page: the navigation, the latest chats, and word of a lost connection.

import { follow } from "./api.js";
import { button, fill, h, iconButton } from "./dom.js";
import { randomName } from "./format.js";
import { icon } from "./icons.js";

/**
 * @typedef {{name: string, title: string, last_post: number}} Chat
 * @typedef {Record<"awaiting_approval" | "parked_messages" | "unknown_calls" | "parked_deliveries", number>} Counts
 * @typedef {{chats: Chat[], queue?: Counts, pairing_requests: number, commands: [string, string][]}} Overview
 * @typedef {{title: string, icon: import("./icons.js").IconName}} Destination
 */

/** The gateway counts no further. */
const COUNTED = 1000;
const badgeText = (/** @type {number} */ count) => (count < COUNTED ? String(count || "") : `${COUNTED - 1}+`);

/** Fires `change` when the gateway has sent another. */
export const overview = Object.assign(new EventTarget(), {
  /** @type {Overview} */
  now: { chats: [], pairing_requests: 0, commands: [] },
});

/** @param {string} chat @param {number} post */
export function markRead(chat, post) {
  localStorage.setItem(`read:${chat}`, String(post));
}

/** @param {Record<string, Destination>} pages */
export function shell(pages) {
  const [main, chats] = [h("main", { tabIndex: -1 }), h("div", "chats")];
  const brand = () => h("div", "brand", h("img", { src: "/app/icon.svg", alt: "" }), "steadyclaw");
  const offline = h("p", { className: "offline", role: "status", hidden: true }, icon("spinner"), "Reconnecting…");
  const places = Object.entries(pages).map(([name, page]) => {
    const count = h("span", "count");
    return { name, count, link: h("a", { href: `#/${name}` }, icon(page.icon), h("span", "name", page.title), count) };
  });
  const newChat = () => location.assign(`#/chat/${randomName()}`);
  const nav = h(
    "nav",
    { onclick: () => setOpen(false) },
    brand(),
    button([icon("plus"), "New chat"], newChat, "new"),
    places.map(({ link }) => link),
    chats,
  );
  const opener = iconButton(icon("menu"), "Menu", () => setOpen(true), "quiet");
  const bar = h("header", "bar", opener, brand(), iconButton(icon("plus"), "New chat", newChat, "quiet"));
  const stage = h("div", "stage", bar, offline, main);
  const element = h("div", "shell", nav, h("div", { className: "veil", onclick: () => setOpen(false) }), stage);
  let [page, chat] = ["", ""];

  /** On a narrow screen the navigation is a drawer. @param {boolean} isOpen */
  function setOpen(isOpen) {
    if (stage.inert === isOpen) return;
    element.classList.toggle("open", isOpen);
    [stage.inert, opener.ariaExpanded] = [isOpen, String(isOpen)];
    (isOpen ? places[0]?.link : opener)?.focus();
  }

  function show() {
    const { queue, pairing_requests: asking, chats: latest } = overview.now;
    const stuck = queue ? queue.parked_messages + queue.unknown_calls + queue.parked_deliveries : 0;
    /** @type {Record<string, number>} */
    const counts = { queue: stuck + (queue?.awaiting_approval ?? 0), people: asking };
    for (const { name, link, count } of places) {
      link.ariaCurrent = name === page ? "page" : null;
      count.textContent = badgeText(counts[name] ?? 0);
    }
    const focused = chats.querySelector(":focus")?.getAttribute("href");
    fill(chats, latest.length > 0 && h("h2", "", "Recent chats"), latest.map(chatLink));
    [...chats.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
    opener.classList.toggle("unread", nav.querySelector(".unread, .count:not(:empty)") !== null);
  }

  /** @param {Chat} one */
  function chatLink({ name, title, last_post }) {
    if (!(`read:${name}` in localStorage)) markRead(name, last_post);
    const isUnread = name !== chat && Number(localStorage.getItem(`read:${name}`)) < last_post;
    const looks = { className: isUnread ? "unread" : "", ariaCurrent: name === chat ? "true" : null };
    return h("a", { href: `#/chat/${name}`, ...looks }, h("span", "name", title || "Files"));
  }

  /** @param {Overview} now */
  function update(now) {
    [overview.now, offline.hidden] = [now, true];
    show();
    overview.dispatchEvent(new Event("change"));
  }

  /** @param {string} name @param {string} openChat Empty on another page. */
  function goTo(name, openChat) {
    [page, chat] = [name, openChat];
    document.title = `${pages[name]?.title} · steadyclaw`;
    show();
  }

  addEventListener("keydown", ({ key }) => key === "Escape" && setOpen(false));
  follow("/api/overview", new AbortController().signal, update, () => offline.removeAttribute("hidden"));
  return { element, main, goTo };
}
