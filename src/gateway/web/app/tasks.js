// Schedules and missions, which are both tasks.

import { get, post } from "./api.js";
import { button, confirmed, form, h, toast } from "./dom.js";
import { clock, compact, counted, fromNow } from "./format.js";
import { prose } from "./markdown.js";
import { badge, empty, facts, loaded, page, paged, tabs } from "./page.js";

/**
 * @typedef {{due: string, outcome: string, delivery?: string, tokens: number, detail: string} & Troubles} Run
 * @typedef {{denied: string[], failed: string[]}} Troubles
 * @typedef {{strategy: string, learnings: string, run_count: number, tokens_used: number, token_budget: number}} Mission
 * @typedef {{id: number, name: string, state: string, chat: string, person: string, text: string, runs: Run[]}} Common
 * @typedef {Common & ({kind: "job", action: string, schedule: string, next?: string} | {kind: "mission", next?: string} & Mission)} Task
 */

const MAX_TITLE_CHARS = 120;
/** @type {Record<string, string>} */
const ACTIONS = { text: "Reminder", prompt: "Prompt", command: "Command" };

export function schedulesPage() {
  const about = "Reminders and jobs that run on their own.";
  const advice = "Ask in any chat: “Every weekday at 8, send me the weather.”";
  return tasksPage("job", { title: "Schedules", about }, (title) => empty("clock", title, advice));
}

export function missionsPage() {
  const about = "Long work that goes on by itself, within a budget.";
  const advice = "Ask in any chat: “Start a mission to find me a flat near the river.”";
  return tasksPage("mission", { title: "Missions", about }, (title) => empty("flag", title, advice));
}

/** @param {Task["kind"]} kind @param {{title: string, about: string}} head @param {(title: string) => Element} nothing */
function tasksPage(kind, head, nothing) {
  let ended = false;
  /** @param {Task} [last] @returns {Promise<[Task[], boolean]>} */
  const fetchAfter = async (last) => {
    const { tasks, more } = await get("/api/tasks", { kind, ended, before: last?.id });
    return [tasks, more];
  };
  /** @param {Task} task @returns {Element} */
  const view = (task) => taskRow(task, !ended && controls(task, list.reload));
  const list = loaded(() => paged(fetchAfter, view, nothing(ended ? "None ended this month" : "Nothing is under way")));
  const choose = (/** @type {boolean} */ haveEnded) => {
    ended = haveEnded;
    return list.reload();
  };
  return page(
    {
      ...head,
      tools: tabs(
        [
          ["Current", false],
          ["Ended", true],
        ],
        choose,
        ended,
      ),
    },
    list.element,
  );
}

/** @param {Task} task @param {() => Promise<void>} reload */
function controls({ id, kind, state, name }, reload) {
  /** @param {string} order @param {string} [text] */
  const give = async (order, text) => {
    toast(prose((await post(`/api/tasks/${id}`, { order, text })).done));
    await reload();
  };
  const cancel = async () => (await confirmed(`End “${name}”?`, "It cannot be resumed.", "End it")) && give("cancel");
  const isGoing = state === "active" || state === "running";
  const news = h("input", { placeholder: "News or advice", ariaLabel: `Tell ${name} something`, required: true });
  return h(
    "div",
    "actions",
    isGoing ? button("Pause", () => give("pause")) : button("Resume", () => give("resume")),
    kind === "job" && state === "active" && button("Run now", () => give("run")),
    button("End", cancel, "quiet danger"),
    kind === "mission" && form("field", () => give("tell", news.value), news, h("button", "button", "Tell")),
  );
}

/** @param {Task} task @param {import("./dom.js").Child} actions */
function taskRow(task, actions) {
  const { name, state, chat, person, next, runs, text } = task;
  const isJob = task.kind === "job";
  // One that was given no name has the start of its text.
  const isNamed = !text.startsWith(name) || text.length > MAX_TITLE_CHARS;
  const plan = isJob ? `${ACTIONS[task.action]}, ${task.schedule}` : counted(task.run_count, "run");
  const notes = isJob ? [] : Object.entries({ Strategy: task.strategy, Learnings: task.learnings });
  const details = [
    ...notes.flatMap(([title, words]) => (words ? [h("h4", "", title), h("p", "words", words)] : [])),
    ...(runs.length > 0 ? [h("h4", "", "Latest runs"), h("ul", "runs", runs.map(runRow))] : []),
  ];
  return h(
    "li",
    "row task",
    h("h3", "", h("span", "", isNamed ? name : text), badge(state, state === "spent" ? "Out of budget" : undefined)),
    isNamed && h("p", "words", text),
    facts(plan, next && `next ${fromNow(next)}`, `to ${chat}`, person !== "owner" && `for ${person}`),
    !isJob && budget(task),
    details.length > 0 && h("details", "", h("summary", "", isJob ? "History" : "Notes and history"), details),
    actions,
  );
}

/** @param {Mission} mission */
function budget({ tokens_used: value, token_budget: max }) {
  return h("label", "budget", h("progress", { max, value }), `${compact(value)} of ${compact(max)} tokens`);
}

/** @param {Run} run */
function runRow({ due, outcome, delivery, tokens, detail, denied, failed }) {
  const arrival = delivery && delivery !== "sent" && badge(delivery);
  const about = facts(badge(outcome), arrival, clock(due), tokens > 0 && `${compact(tokens)} tokens`);
  const troubles = [...denied.map((call) => `Denied: ${call}`), ...failed.map((call) => `Failed: ${call}`)];
  const lines = [detail, ...troubles].filter(Boolean).map((line) => h("p", "words", line));
  return h("li", "", about, lines);
}
