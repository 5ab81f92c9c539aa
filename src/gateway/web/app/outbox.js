// Messages that the gateway has not confirmed. They outlast a reload, and are sent again under the same key until it
// does. Each has an entry of its own, so that two tabs never overwrite each other's.

import { persist, post } from "./api.js";
import { explain } from "./dom.js";
import { randomName } from "./format.js";

/** @typedef {{chat: string, key: string, text: string, files: import("./posts.js").FileRef[], refused?: string}} Unsent */

const PREFIX = "unsent:";
let sending = Promise.resolve();
let latest = 0;

/** Fires `change` when a message has been added, refused or taken back. */
export const outbox = new EventTarget();

/** The oldest first. @returns {Unsent[]} */
export function unsent() {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX));
  return names.sort().map((name) => JSON.parse(localStorage[name]));
}

/** @param {Omit<Unsent, "key">} message */
export function send(message) {
  latest = Math.max(Date.now(), latest + 1);
  keep({ ...message, key: `${latest}-${randomName()}` });
  flush();
}

/** @param {string} key */
export function drop(key) {
  localStorage.removeItem(PREFIX + key);
}

export function flush() {
  sending = sending.then(async () => {
    for (const message of unsent().filter(({ refused }) => !refused)) {
      try {
        await persist(() => post(`/api/chats/${message.chat}`, message));
        drop(message.key);
      } catch (error) {
        if (PREFIX + message.key in localStorage) keep({ ...message, refused: explain(error) });
      }
    }
  });
}

/** @param {Unsent} message */
function keep(message) {
  localStorage.setItem(PREFIX + message.key, JSON.stringify(message));
  outbox.dispatchEvent(new Event("change"));
}
