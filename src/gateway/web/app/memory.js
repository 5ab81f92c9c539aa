import { get, post, withQuery } from "./api.js";
import { confirmed, fill, form, h, iconButton, toast } from "./dom.js";
import { icon } from "./icons.js";
import { badge, empty, facts, loaded, page, paged, row, when } from "./page.js";

/** @typedef {{id: string, text: string, kind: string, at: string, outside?: boolean}} Entry */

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

  /** @param {Entry} entry */
  function entryRow({ id, text, kind, at, outside }) {
    const forget = async () => {
      const consequence = "It is erased, and so are its traces in conversations and summaries.";
      if (!(await confirmed("Forget this?", consequence, "Forget"))) return;
      await post(ofAgent("/api/memory/forget"), { id });
      await list.reload();
    };
    const origin = outside && badge("outside", "From outside");
    const about = facts(badge(kind === "turn" ? "message" : kind), origin, when(at));
    // A note is a passage of a file, and is deleted there.
    const eraser = kind !== "note" && iconButton(icon("trash"), "Forget", forget, "quiet");
    return row([h("p", { className: "words", dir: "auto" }, text), about], [eraser]);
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
  return page({ title: "Memory", about: "What your assistant knows about you.", tools: agents }, tools, list.element);
}
