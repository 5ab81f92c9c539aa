// What a conversation is made of: messages, questions, calls and files.

import { request } from "./api.js";
import { button, h } from "./dom.js";
import { clock, size } from "./format.js";
import { icon } from "./icons.js";
import { linked, prose } from "./markdown.js";

/**
 * @typedef {{reference: string, name: string, size: number}} FileRef
 * @typedef {{id: number, tool: string, state: string, action: string}} Call
 * @typedef {{label: string, command: string}} Choice
 * @typedef {import("./markdown.js").Markup} Markup
 * @typedef {{kind: "said", key: string, text: string, files: FileRef[]}} Said
 * @typedef {{kind: "delivered", purpose: string, markup: Markup[], buttons: Choice[], files: FileRef[]}} Delivered
 * @typedef {{id: number, at: number} & (Said | Delivered | {kind: "call", call?: Call})} Post
 */

/** @type {Record<string, [import("./icons.js").IconName, string]>} */
const CALL_STATES = {
  asked: ["send", ""],
  planned: ["clock", ""],
  awaiting: ["shield", "waits for you"],
  started: ["spinner", ""],
  done: ["check", ""],
  failed: ["close", "failed"],
  denied: ["close", "denied"],
  cancelled: ["close", "cancelled"],
  unknown: ["alert", "outcome unknown"],
};

/** @param {Post} post @param {(command: string) => Promise<unknown>} press */
export function postView(post, press) {
  if (post.kind === "call") return post.call && callView(post.call);
  if (post.kind === "said") return saidView(post, clock(post.at));
  const { purpose, markup, buttons, files, at } = post;
  const choice = (/** @type {Choice} */ { label, command }, /** @type {number} */ index) =>
    button(label, () => press(command), index === 0 ? "primary" : "");
  const asksForSecret = buttons[0]?.command.startsWith("/secret");
  const view = h(
    "article",
    `post ${purpose}`,
    purpose === "question" && h("p", "eyebrow", icon("shield"), asksForSecret ? "Secret" : "Approval"),
    markup.length > 0 && prose(markup),
    files.map(fileView),
    buttons.length > 0 && h("div", "actions", buttons.map(choice)),
    purpose === "answer" && h("time", "", clock(at)),
  );
  const asksFor = buttons[0]?.command.match(/^\/approve (\d+)/)?.[1];
  if (asksFor) view.dataset.call = asksFor;
  return view;
}

/** @param {{text: string, files?: FileRef[]}} message @param {import("./dom.js").Child} footnote */
export function saidView({ text, files = [] }, footnote) {
  const bubble = text && h("div", { className: "bubble", dir: "auto" }, linked(text));
  return h("article", "post said", files.map(fileView), bubble, h("small", "", footnote));
}

/** @param {Omit<Call, "id">} call */
export function callView({ tool, state, action }) {
  const [picture, remark] = CALL_STATES[state] ?? ["clock", ""];
  const gist = h("span", "gist", action.slice(0, 200));
  const summary = h("summary", "", icon(picture), h("b", "", tool), gist, remark && h("em", "", remark));
  return h("details", `call ${state}`, summary, h("pre", { tabIndex: 0 }, action));
}

/** A picture is shown once it has loaded, and anything can be saved. @param {FileRef} file */
function fileView(file) {
  const load = async () => (await request(`/api/files/${encodeURIComponent(file.reference)}`)).blob();
  const save = async () => {
    const href = URL.createObjectURL(await load());
    h("a", { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  const view = button([icon("file"), h("span", "name", file.name), h("small", "", size(file.size))], save, "file");
  if (/\.(png|jpe?g|gif|webp)$/i.test(file.name)) {
    const show = async () => {
      const picture = h("img", { src: URL.createObjectURL(await load()), alt: file.name });
      await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
      view.replaceChildren(picture);
    };
    show().catch((error) => console.info(`${file.name} stays a file:`, error));
  }
  return view;
}
