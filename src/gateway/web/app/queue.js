import { get, post } from "./api.js";
import { button, confirmed, h } from "./dom.js";
import { channelName } from "./format.js";
import { codeBlock } from "./markdown.js";
import { badge, empty, facts, loaded, page, row, section, when } from "./page.js";
import { overview } from "./shell.js";

/**
 * @typedef {{id: number, since: number, chat: string, person: string, action: string, offer?: string, skill?: string}} Approval
 * @typedef {{id: string, kind: string, state: string, channel: string, chat: string, since: number, cause?: string}} Item
 */

/** @type {Record<string, string>} */
const KINDS = {
  message: "Message to answer",
  call: "Tool call",
  delivery: "Message to send",
  event: "Message or command",
  timer: "Timer",
  task: "Job or mission",
};

/** @param {import("./main.js").Visit} visit */
export function queuePage({ signal }) {
  /** @param {string} path @param {unknown} [body] @returns {Promise<void>} */
  const change = (path, body) => post(path, body).finally(queue.reload);

  /** @param {Approval} approval */
  function approvalRow({ id, since, chat, person, action, offer, skill }) {
    /** @param {string} label @param {string} verdict @param {string} [look] */
    const choice = (label, verdict, look) => button(label, () => change(`/api/approvals/${id}`, { verdict }), look);
    const lasting = [
      choice("In its chat", "chat"),
      skill && choice("For its skill", "skill"),
      choice("Always", "always"),
    ];
    return h(
      "li",
      "row task",
      facts(`Call ${id}`, chat, person !== "owner" && `for ${person}`, when(since)),
      codeBlock(action),
      offer && h("p", "words", h("span", "muted", "A lasting approval grants: "), offer),
      h(
        "div",
        "actions",
        choice("Approve once", "once", "primary"),
        offer && lasting,
        choice("Deny", "deny", "danger"),
      ),
    );
  }

  /** @param {Item} item */
  function itemRow({ id, kind, state, channel, chat, since, cause }) {
    const retry = async () => {
      const risk = "It may have taken effect the first time. Check before you run it a second time.";
      if (state !== "unknown" || (await confirmed("Run it again?", risk, "Run again")))
        await change(`/api/queue/${id}/retry`);
    };
    const discard = async () => {
      const isSure = await confirmed(`Discard this ${kind}?`, "It leaves the queue for good.", "Discard");
      if (isSure) await change(`/api/queue/${id}/discard`);
    };
    const title = h("h3", "", KINDS[kind], badge(state));
    const about = facts(id, channel && `${channelName(channel)} ${chat}`, when(since));
    const actions =
      kind !== "call" || state === "unknown"
        ? [button("Retry", retry), button("Discard", discard, "quiet danger")]
        : [];
    return row([title, cause && h("p", "words", cause), about], actions);
  }

  const queue = loaded(async () => {
    /** @type {{approvals: Approval[], items: Item[], counts: Record<string, number>}} */
    const { approvals, items, counts } = await get("/api/queue");
    const total = Object.values(counts).reduce((sum, count) => sum + count);
    if (total === 0) return empty("check", "All clear", "Nothing is waiting, stuck or in need of your approval.");
    const isStuck = (/** @type {Item} */ { state }) => state === "parked" || state === "unknown";
    const others = items.filter(({ state }) => state !== "awaiting");
    const unseen = total - approvals.length - others.length;
    return [
      section("Needs your approval", approvals.map(approvalRow)),
      section("Stuck", others.filter(isStuck).map(itemRow)),
      section("On its way", others.filter((item) => !isStuck(item)).map(itemRow)),
      unseen > 0 && facts("More will follow these."),
    ];
  });
  overview.addEventListener("change", queue.reload, { signal });
  return page({ title: "Queue", about: "What was accepted and is not finished yet." }, queue.element);
}
