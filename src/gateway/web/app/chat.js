// The chat: what has been posted, then what is under way, then what we have yet to send.

import { follow, get, post } from "./api.js";
import { composer } from "./composer.js";
import { button, fill, h } from "./dom.js";
import { randomName } from "./format.js";
import { build, prose } from "./markdown.js";
import { drop, outbox, unsent } from "./outbox.js";
import { callView, postView, saidView } from "./posts.js";
import { markRead } from "./shell.js";

/**
 * @typedef {import("./posts.js").Post} Post
 * @typedef {{keep: number, blocks: import("./markdown.js").Markup[]}} Revision
 * @typedef {{anew: boolean, posts: Post[], more: boolean, working: boolean, secret?: string, calls: import("./posts.js").Call[], draft?: Revision}} Update
 */

const OPENERS = ["Remind me to stretch in 20 minutes", "What do you remember about me?", "What can you do?"];

/** @param {import("./main.js").Visit} visit */
export function chatPage({ id: chat = "main", signal }) {
  const path = `/api/chats/${chat}`;
  const press = (/** @type {string} */ text) => post(path, { key: randomName(), text, pressed: true });
  const writer = composer(chat, () => press("/stop"));
  const [posted, calls, pending] = [
    h("div", { className: "posts", role: "log" }),
    h("div", "posts"),
    h("div", "posts"),
  ];
  const [draft, dots] = [prose([]), h("div", { className: "dots", role: "img", ariaLabel: "Working", hidden: true })];
  const earlier = Object.assign(button("Show earlier messages", showEarlier, "quiet earlier"), { hidden: true });
  const welcome = welcomeView(writer.offer);
  const thread = h("div", "thread", welcome, earlier, posted, calls, h("article", "post draft", draft), dots, pending);
  const scroller = h("div", "scroller", thread);
  /** The views of our messages that the stream has not shown yet, by key. @type {Map<string, Element>} */
  const waiting = new Map();
  let [first, last, shownCalls, isAtEnd] = [0, 0, "", true];

  /** @param {Update} update */
  function apply(update) {
    // After a long absence, a deletion or a restore, what we have no longer joins up with what comes.
    if ((update.anew || update.more) && !update.posts.some(({ id }) => id === last)) startOver();
    const [oldest] = update.posts;
    if (oldest && !first) [first, earlier.hidden] = [oldest.id, !update.more];
    const fresh = update.posts.filter(({ id }) => id > last);
    for (const one of fresh) {
      posted.append(postView(one, press) ?? "");
      if (one.kind === "said") settle(one.key);
      last = one.id;
    }
    if (fresh.length > 0) markRead(chat, last);
    showWork(update, fresh.length > 0);
    writer.expectSecret(update.secret);
    welcome.hidden = last > 0 || waiting.size > 0;
  }

  function startOver() {
    posted.replaceChildren();
    [first, last, earlier.hidden] = [0, 0, true];
    // The post of a message that has arrived may be among those left out.
    const kept = unsent().map(({ key }) => key);
    for (const key of waiting.keys()) if (!kept.includes(key)) settle(key);
  }

  /** @param {Update} update @param {boolean} hasNews */
  function showWork({ working, calls: open, draft: revision }, hasNews) {
    if (revision) {
      while (draft.children.length > revision.keep) draft.lastElementChild?.remove();
      draft.append(...revision.blocks.map(build));
    } else if (hasNews || !working) {
      // A draft that has ended stands until its answer takes its place.
      draft.replaceChildren();
    }
    const awaited = open.filter(({ state }) => state === "awaiting").map(({ id }) => String(id));
    for (const question of posted.querySelectorAll("article[data-call]")) {
      question.classList.toggle("open", awaited.includes(question.getAttribute("data-call") ?? ""));
    }
    if (shownCalls !== JSON.stringify(open))
      fill(calls, open.filter(({ state }) => state !== "awaiting").map(callView));
    shownCalls = JSON.stringify(open);
    dots.hidden = !working || open.length > 0 || draft.hasChildNodes();
    writer.stopper.hidden = !working && open.length === 0;
  }

  /** @param {string} key */
  function settle(key) {
    waiting.get(key)?.remove();
    waiting.delete(key);
    drop(key);
  }

  function showUnsent() {
    for (const message of unsent().filter((one) => one.chat === chat)) {
      const takeBack = () => {
        settle(message.key);
        writer.takeBack(message);
      };
      const refusal = message.refused && h("span", "refused", message.refused, button("Edit", takeBack, "quiet"));
      const view = saidView(message, refusal || "Sending…");
      view.classList.add("unsent");
      if (waiting.has(message.key)) waiting.get(message.key)?.replaceWith(view);
      else pending.append(view);
      waiting.set(message.key, view);
      [welcome.hidden, isAtEnd] = [true, true];
    }
  }

  async function showEarlier() {
    /** @type {Pick<Update, "posts" | "more">} */
    const page = await get(path, { before: first });
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    posted.prepend(...page.posts.map((one) => postView(one, press) ?? ""));
    [first, earlier.hidden] = [page.posts[0]?.id ?? first, !page.more];
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
  }

  // The end stays in view until the reader scrolls up.
  let top = 0;
  scroller.onscroll = () => {
    const isNearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
    [isAtEnd, top] = [isNearEnd || (isAtEnd && scroller.scrollTop >= top), scroller.scrollTop];
  };
  const growth = new ResizeObserver(() => isAtEnd && scroller.scrollTo({ top: scroller.scrollHeight }));
  for (const box of [thread, scroller]) growth.observe(box);
  signal.addEventListener("abort", () => growth.disconnect());

  outbox.addEventListener("change", showUnsent, { signal });
  showUnsent();
  follow(`${path}/events`, signal, apply);
  const page = h("div", "chat", h("h1", "unseen", "Chat"), scroller, writer.element);
  page.ondragover = (event) => event.preventDefault();
  page.ondrop = (event) => writer.attachAll(event.dataTransfer?.files, event);
  return page;
}

/** @param {(text: string) => void} offer */
function welcomeView(offer) {
  return h(
    "div",
    { className: "welcome", hidden: true },
    h("img", { src: "/app/icon.svg", alt: "" }),
    h("h2", "", "What can I do for you?"),
    h("p", "", "Ask anything, or type / for commands. I carry on if you close this page."),
    h(
      "div",
      "actions",
      OPENERS.map((text) => button(text, () => offer(text))),
    ),
  );
}
