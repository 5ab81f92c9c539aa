// Conversations on every channel, and what was said in one.

import { get, post } from "./api.js";
import { button, confirmed, h } from "./dom.js";
import { channelName, clock, counted } from "./format.js";
import { icon } from "./icons.js";
import { prose } from "./markdown.js";
import { badge, empty, facts, loaded, page, paged, tabs, when } from "./page.js";
import { callView, saidView } from "./posts.js";

/**
 * @typedef {{id: number, agent: string, channel: string, chat: string, scope: string, active_at: number}} Place
 * @typedef {Place & {entries: number, summary?: string, preview: string}} Session
 * @typedef {{text?: string, failed?: boolean, markup?: import("./markdown.js").Markup[]}} Words
 * @typedef {Words & {seq: number, kind: string, person: string, at: number, calls?: {tool: string, action: string}[]}} Entry
 */

/** @param {import("./main.js").Visit} visit */
export function conversationsPage({ id }) {
  if (id) return h("div", "scroller", h("div", "page", loaded(() => transcript(id)).element));
  let tasks = false;
  /** @type {number | undefined} */
  let oldest;
  /** Pages go by id, since an index by activity would cost every turn a write. @param {Session} [last] */
  const fetchAfter = async (last) => {
    /** @type {{sessions: Session[], more: boolean}} */
    const { sessions, more } = await get("/api/sessions", { tasks, before: last && oldest });
    oldest = sessions.at(-1)?.id;
    sessions.sort((one, other) => other.active_at - one.active_at);
    return /** @type {[Session[], boolean]} */ ([sessions, more]);
  };
  const list = loaded(() =>
    paged(
      fetchAfter,
      sessionRow,
      empty("list", "No conversations yet", "They appear here as soon as something is said."),
    ),
  );
  const choose = (/** @type {boolean} */ ofTasks) => {
    tasks = ofTasks;
    return list.reload();
  };
  const tools = tabs(
    [
      ["Chats", false],
      ["Tasks", true],
    ],
    choose,
    tasks,
  );
  return page({ title: "Conversations", about: "What was said, on every channel.", tools }, list.element);
}

/** @param {Session} session */
function name({ channel, chat, scope }) {
  const who = scope.startsWith("group:") ? `Group ${chat}` : scope === "owner" ? "You" : `Person ${chat}`;
  return channel === "task" ? `Task ${chat}` : who;
}

/** @param {Session} session */
function sessionFacts({ agent, entries, active_at }) {
  return facts(when(active_at), counted(entries, "entry", "entries"), agent !== "main" && `agent ${agent}`);
}

/** @param {Session} session */
function sessionRow(session) {
  const title = h("h3", "", name(session), badge("", channelName(session.channel)));
  const about = h("div", "about", title, h("p", "preview", session.preview), sessionFacts(session));
  return h("li", "", h("a", { className: "row", href: `#/conversations/${session.id}` }, about, icon("back")));
}

/** @param {string} id */
async function transcript(id) {
  const path = `/api/sessions/${id}`;
  /** @type {{session: Session, entries: Entry[], more: boolean}} */
  let shown = await get(path);
  const { session } = shown;
  const posts = h("div", "posts", shown.entries.flatMap(entryViews));
  const showEarlier = async () => {
    shown = await get(path, { before: shown.entries[0]?.seq });
    posts.prepend(...shown.entries.flatMap(entryViews));
    earlier.hidden = !shown.more;
  };
  const earlier = Object.assign(button("Show earlier messages", showEarlier, "quiet earlier"), { hidden: !shown.more });
  const erase = async () => {
    const consequence = "What was said and its summaries are erased for good. Facts that were saved stay.";
    if (!(await confirmed("Delete this conversation?", consequence, "Delete"))) return;
    await post(`${path}/delete`);
    location.assign("#/conversations");
  };
  const open =
    session.channel === "@browser" && h("a", { className: "button", href: `#/chat/${session.chat}` }, "Open chat");
  const title = h("div", "", h("h1", "", `${name(session)} · ${channelName(session.channel)}`), sessionFacts(session));
  return [
    h("a", { className: "back", href: "#/conversations" }, icon("back"), "Conversations"),
    h("header", "", title, h("div", "actions", open, button("Delete", erase, "danger"))),
    session.summary && h("details", "card summary", h("summary", "", "Summary so far"), h("p", "", session.summary)),
    h("div", "thread", earlier, posts),
  ];
}

/** @param {Entry} entry @returns {Element[]} */
function entryViews({ kind, person, at, text = "", failed, markup = [], calls = [] }) {
  if (kind === "said") return [saidView({ text }, person === "owner" ? clock(at) : `${person} · ${clock(at)}`)];
  if (kind !== "reply") return [callView({ tool: kind, state: failed ? "failed" : "done", action: text })];
  const words = markup.length > 0 ? [h("article", "post", prose(markup))] : [];
  return [...words, ...calls.map((call) => callView({ ...call, state: "asked" }))];
}
