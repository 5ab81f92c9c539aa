// Starts the app, and shows the page that the address names: `#/PAGE` or `#/PAGE/ID`.

import { isPaired } from "./api.js";
import { chatPage } from "./chat.js";
import { conversationsPage } from "./conversations.js";
import { fill, toasts } from "./dom.js";
import { memoryPage } from "./memory.js";
import { flush } from "./outbox.js";
import { pairPage } from "./pair.js";
import { peoplePage } from "./people.js";
import { queuePage } from "./queue.js";
import { overview, shell } from "./shell.js";
import { missionsPage, schedulesPage } from "./tasks.js";
import { usagePage } from "./usage.js";

/** @typedef {{id?: string, signal: AbortSignal}} Visit Its signal fires when the page is left. */

/** @type {Record<string, import("./shell.js").Destination & {view: (visit: Visit) => Element}>} */
const PAGES = {
  chat: { title: "Chat", icon: "chat", view: chatPage },
  conversations: { title: "Conversations", icon: "list", view: conversationsPage },
  memory: { title: "Memory", icon: "mark", view: memoryPage },
  schedules: { title: "Schedules", icon: "clock", view: schedulesPage },
  missions: { title: "Missions", icon: "flag", view: missionsPage },
  queue: { title: "Queue", icon: "inbox", view: queuePage },
  people: { title: "People", icon: "people", view: peoplePage },
  usage: { title: "Usage", icon: "bars", view: usagePage },
};

function start() {
  const { element, main, goTo } = shell(PAGES);
  let visit = new AbortController();
  const route = () => {
    const [, asked = "", id] = /^#\/(\w+)(?:\/([\w-]{1,64}))?$/.exec(location.hash) ?? [];
    const name = Object.hasOwn(PAGES, asked) ? asked : "chat";
    const chat = name === "chat" ? (id ?? localStorage.getItem("chat") ?? "main") : "";
    if (chat) localStorage.setItem("chat", chat);
    visit.abort();
    visit = new AbortController();
    goTo(name, chat);
    fill(main, PAGES[name]?.view({ id: chat || id, signal: visit.signal })).focus();
  };
  fill(document.body, element, toasts);
  window.onhashchange = route;
  // Only once our token has proved good: a revoked device needs the code.
  overview.addEventListener("change", takeLinkedCode);
  route();
  flush();
}

/** Out of the address, where others could read it. */
function takeLinkedCode() {
  const code = /^#pair=(\w+)$/.exec(location.hash)?.[1];
  if (code) history.replaceState(null, "", "/");
  return code;
}

function askToPair() {
  fill(document.body, pairPage(takeLinkedCode(), start), toasts);
  window.onhashchange = askToPair;
}

if (isPaired()) start();
else askToPair();
