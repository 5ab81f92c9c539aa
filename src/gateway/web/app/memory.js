import { get, post, withQuery } from "./api.js";
import { button, confirmed, fill, form, h, iconButton, toast } from "./dom.js";
import { icon } from "./icons.js";
import { badge, empty, facts, loaded, page, paged, row, section, when } from "./page.js";

/** @typedef {{id: string, text: string, kind: string, at: string, outside?: boolean, pinned?: boolean}} Entry */
/** @typedef {{id: string, text: string, kind: string}} Doubt */

const SEARCH_AFTER_MS = 250;

export function memoryPage() {
  const words = h("input", { type: "search", placeholder: "Search memory and conversations", ariaLabel: "Search" });
  const fact = h("input", { placeholder: "Something to remember", ariaLabel: "New fact", required: true });
  const agents = h("select", { ariaLabel: "Agent", hidden: true, onchange: () => list.reload() });
  const ofAgent = (/** @type {string} */ path) => withQuery(path, { agent: agents.value || undefined });

  /** @param {Entry} [last] @returns {Promise<[Entry[], boolean]>} */
  async function fetchAfter(last) {
    const found = await get("/api/memory", { agent: agents.value || undefined, q: words.value, before: last?.id });
    if (!agents.value)
      fill(
        agents,
        found.agents.map((/** @type {string} */ name) => new Option(name)),
      );
    agents.hidden = agents.length < 2;
    return [found.entries, found.more];
  }

  /** The places that may tell of something forgotten, by id, until the person has picked or kept them. */
  const doubts = /** @type {Map<string, Doubt>} */ (new Map());
  const doubtful = h("div", "");

  /** @param {string} id */
  async function erase(id) {
    const report = await post(ofAgent("/api/memory/forget"), { id });
    for (const doubt of report.doubtful) doubts.set(doubt.id, doubt);
    settle(id);
    toast(report.outcome);
    await list.reload();
  }

  /** @param {string} id */
  function settle(id) {
    doubts.delete(id);
    const doubtRow = (/** @type {Doubt} */ { id, kind, text }) =>
      row(
        [h("p", { className: "words", dir: "auto" }, text), facts(badge(kind))],
        [button("Keep", () => settle(id), "quiet"), button("Forget too", () => erase(id), "danger")],
      );
    const note = "They may be about something else, so they stay unless you pick them.";
    fill(doubtful, section("Do these tell of it too?", [...doubts.values()].map(doubtRow), note));
  }

  /** @param {Entry} entry */
  function entryRow({ id, text, kind, at, outside, pinned }) {
    const forget = async () => {
      const consequence = "It is erased, and so is what repeats it in conversations, summaries and tasks.";
      if (await confirmed("Forget this?", consequence, "Forget")) await erase(id);
    };
    const togglePin = async () => {
      await post(ofAgent("/api/memory/pin"), { id, pinned: !pinned });
      await list.reload();
    };
    const pin = kind === "fact" && button(pinned ? "Unpin" : "Pin", togglePin, "quiet");
    const origin = outside && badge("outside", "From outside");
    const about = facts(badge(kind === "turn" ? "message" : kind), pinned && badge("pinned"), origin, when(at));
    // A note is a passage of a file, and is deleted there.
    const eraser = kind !== "note" && iconButton(icon("trash"), "Forget", forget, "quiet");
    return row([h("p", { className: "words", dir: "auto" }, text), about], [pin, eraser]);
  }

  async function add() {
    await post(ofAgent("/api/memory"), { text: fact.value });
    [fact.value, words.value] = ["", ""];
    toast("Saved.");
    await list.reload();
  }

  const nothing = () =>
    words.value.trim()
      ? empty("search", "Nothing was found", "Try other words.")
      : empty("mark", "Nothing is saved yet", "Add a fact above, or say “remember that…” in any chat.");
  const list = loaded(() => paged(fetchAfter, entryRow, nothing()));
  let typing = 0;
  words.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(list.reload, SEARCH_AFTER_MS);
  };
  const adder = form("field", add, fact, h("button", "button primary", "Add"));
  const tools = h("div", "toolbar", h("div", "field search", icon("search"), words), adder);
  const head = { title: "Memory", about: "What your assistant knows about you.", tools: agents };
  return page(head, tools, doubtful, list.element);
}
