// Times and amounts, in the browser's own language and zone.

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["year", 31_536e6],
  ["month", 2_592e6],
  ["day", 864e5],
  ["hour", 36e5],
  ["minute", 6e4],
];
const relative = new Intl.RelativeTimeFormat("en");

/** Such as "3 hours ago" or "in 2 days". @param {number | string} time */
export function fromNow(time) {
  const span = new Date(time).getTime() - Date.now();
  const unit = UNITS.find(([, length]) => Math.abs(span) >= length);
  if (unit) return relative.format(Math.round(span / unit[1]), unit[0]);
  return span > 5000 ? "in a moment" : "just now";
}

/** The day is left out if it is today. @param {number | string} time */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
}

/** @param {number} count */
export const compact = (count) => count.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} count @param {string} one @param {string} [many] */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/** @param {number} bytes */
export function size(bytes) {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The built-in accounts begin with `@`. @param {string} account */
export const channelName = (account) => capitalized(account.replace(/^@/, "").replace(/^api\b/, "API"));

/** The gateway's messages are written to follow "error: ". @param {string} text */
export function sentence(text) {
  const words = text.replaceAll("`", "").replace(/\.?$/, ".");
  return words.startsWith("steadyclaw") ? words : capitalized(words);
}

export function randomName() {
  return Array.from(crypto.getRandomValues(new Uint32Array(2)), (part) => part.toString(36)).join("");
}
