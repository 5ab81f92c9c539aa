import { get } from "./api.js";
import { h } from "./dom.js";
import { compact, counted } from "./format.js";
import { empty, loaded, page, tabs } from "./page.js";

/**
 * @typedef {Record<"calls" | "input_tokens" | "cached_tokens" | "output_tokens" | "unpriced_calls", number>} Counts
 * @typedef {Counts & {dollars: number | null}} Used
 * @typedef {Record<"by_day" | "by_model" | "by_job", Record<string, Used>>} Breakdowns
 * @typedef {Breakdowns & {since: string, today: string, total: Used, owner: Used}} Report
 */

const DAY_MS = 864e5;
const MAX_LINES = 100;
/** From the foot of a bar up. @type {[string, string, (used: Used) => number][]} */
const SERIES = [
  ["cached", "Cached input", (used) => used.cached_tokens],
  ["input", "Input", (used) => used.input_tokens - used.cached_tokens],
  ["output", "Output", (used) => used.output_tokens],
];

/** @param {Used} [used] */
const tokens = (used) => (used ? used.input_tokens + used.output_tokens : 0);
/** @param {number} part @param {number} whole */
const share = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;
/** @param {string} day */
const dayName = (day) =>
  new Date(day).toLocaleDateString(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/** What is unknown never reads as zero, and neither does what is tiny. @param {Used} used */
function price({ dollars, unpriced_calls }) {
  if (dollars === null) return "Unknown";
  return `${dollars > 0 && dollars < 0.01 ? "< $0.01" : `$${dollars.toFixed(2)}`}${unpriced_calls > 0 ? "+" : ""}`;
}

export function usagePage() {
  let days = 30;
  const report = loaded(async () => reportView(await get("/api/usage", { days })));
  const choose = (/** @type {number} */ chosen) => {
    days = chosen;
    return report.reload();
  };
  const tools = tabs(
    [
      ["7 days", 7],
      ["30 days", 30],
      ["90 days", 90],
    ],
    choose,
    days,
  );
  return page({ title: "Usage", about: "Tokens and what they cost.", tools }, report.element);
}

/** @param {Report} report */
function reportView(report) {
  const { total, owner, by_model, by_job, by_day } = report;
  if (total.calls === 0) return empty("bars", "No model was called", "Tokens and costs appear here, day by day.");
  const unpriced = total.unpriced_calls > 0 && `${counted(total.unpriced_calls, "call")} of unknown price`;
  const figures = [
    ["Cost", price(total), unpriced || "in US dollars"],
    ["Tokens", compact(tokens(total)), `${share(tokens(owner), tokens(total))} yours`],
    ["Calls", compact(total.calls), `${compact(Math.round(tokens(total) / total.calls))} tokens each`],
    ["Cached", share(total.cached_tokens, total.input_tokens), "of the input"],
  ];
  const figure = (/** @type {string[]} */ [name, value, remark]) =>
    h("div", "card", h("dt", "", name), h("dd", "", h("b", "", value), remark));
  const largestFirst = (/** @type {Record<string, Used>} */ lines) =>
    Object.entries(lines).sort(([, a], [, b]) => tokens(b) - tokens(a));
  return [
    h("dl", "figures", figures.map(figure)),
    chart(report),
    table("Model", largestFirst(by_model)),
    table("Job", largestFirst(by_job)),
    h("details", "", h("summary", "", "Day by day"), table("Day", Object.entries(by_day).reverse())),
  ];
}

/** @param {Report} report */
function chart({ since, today, by_day }) {
  const length = (Date.parse(today) - Date.parse(since)) / DAY_MS + 1;
  const days = Array.from({ length }, (_, index) =>
    new Date(Date.parse(since) + index * DAY_MS).toISOString().slice(0, 10),
  );
  const most = Math.max(1, ...days.map((day) => tokens(by_day[day])));
  const step = 10 ** Math.floor(Math.log10(most)) / 2.5;
  const top = Math.ceil(most / step) * step;
  const bar = (/** @type {string} */ day) => {
    const used = by_day[day];
    const parts = SERIES.map(([look, , amount]) => {
      const part = h("span", look);
      part.style.height = `${used ? (100 * amount(used)) / top : 0}%`;
      return part;
    });
    return h(
      "div",
      { title: `${dayName(day)}: ${used ? `${compact(tokens(used))} tokens, ${price(used)}` : "nothing"}` },
      parts,
    );
  };
  const marks = (/** @type {string} */ look, /** @type {string[]} */ labels) =>
    h(
      "div",
      look,
      labels.map((label) => h("span", "", label)),
    );
  return h(
    "figure",
    "card chart",
    h(
      "figcaption",
      "",
      h("h2", "", "Tokens a day"),
      SERIES.map(([look, name]) => h("span", "key", h("i", look), name)),
    ),
    marks("amounts", [top, top / 2, 0].map(compact)),
    h("div", { className: "bars", role: "img", ariaLabel: `At most ${compact(most)} tokens a day` }, days.map(bar)),
    marks("days", [since, days[length >> 1] ?? since, today].map(dayName)),
  );
}

/** @param {string} title @param {[string, Used][]} lines */
function table(title, lines) {
  /** @param {"th" | "td"} tag @param {string[]} cells */
  const line = (tag, cells) =>
    h(
      "tr",
      "",
      cells.map((cell) => h(tag, "", cell)),
    );
  const rows = lines
    .slice(0, MAX_LINES)
    .map(([name, used]) =>
      line("td", [name, ...[used.calls, used.input_tokens, used.output_tokens].map(compact), price(used)]),
    );
  const head = h("thead", "", line("th", [title, "Calls", "In", "Out", "Cost"]));
  return h("div", "card", h("table", "numbers", head, h("tbody", "", rows)));
}
