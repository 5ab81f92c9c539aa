// Where a message is written: its text, which outlasts a reload, its files, and the list of commands.

import { persist, post, request, withQuery } from "./api.js";
import { button, complain, fill, form, h, iconButton } from "./dom.js";
import { randomName } from "./format.js";
import { icon } from "./icons.js";
import { send } from "./outbox.js";
import { overview } from "./shell.js";

const MAX_FILE_BYTES = 20_000_000;
const MAX_TEXT_BYTES = 1_000_000;
const MAX_FILES = 10;
const hasKeyboard = matchMedia("(pointer: fine)");

/** @param {string} chat @param {() => Promise<unknown>} stop */
export function composer(chat, stop) {
  const saved = `typed:${chat}`;
  /** By the element that shows each. @type {Map<Element, Promise<import("./posts.js").FileRef>>} */
  const uploads = new Map();
  const [chips, commands] = [h("div", "chips"), h("div", "commands")];
  const text = h("textarea", { rows: 1, placeholder: "Write a message", ariaLabel: "Message", dir: "auto" });
  const secret = h("input", { type: "password", autocomplete: "off", ariaLabel: "Secret", hidden: true });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const stopper = Object.assign(iconButton(icon("stop"), "Stop", stop), { hidden: true });
  const sender = h("button", { className: "button primary icon-only", ariaLabel: "Send", title: "Send" }, icon("send"));
  const attacher = iconButton(icon("clip"), "Attach files", () => picker.click(), "quiet");
  const line = h("div", "line", attacher, text, secret, stopper, sender);
  const element = form("composer", () => (secret.hidden ? submit() : submitSecret()), commands, chips, line, picker);

  /** @param {string} value */
  function write(value) {
    if (text.value !== value) text.value = value;
    text.style.height = "auto";
    if (value) text.style.height = `${text.scrollHeight}px`;
    const typed = /^\/(\w*)$/.exec(value)?.[1];
    const fitting = overview.now.commands.filter(([name]) => typed !== undefined && name.startsWith(typed));
    const entry = (/** @type {string[]} */ [name, what]) =>
      button([h("b", "", `/${name}`), what], () => offer(`/${name} `), "quiet");
    fill(commands, fitting.map(entry));
    if (value && value.length < MAX_TEXT_BYTES) localStorage.setItem(saved, value);
    else localStorage.removeItem(saved);
  }

  /** @param {string} value */
  function offer(value) {
    write(value);
    text.focus();
  }

  /** @param {File} file */
  function attach(file) {
    if (file.size > MAX_FILE_BYTES) return complain(`The file ${file.name} is over the limit of 20 MB`);
    if (uploads.size >= MAX_FILES) return complain(`A message takes up to ${MAX_FILES} files`);
    const path = withQuery("/api/files", { name: file.name });
    const upload = file
      .arrayBuffer()
      .then((body) => persist(async () => (await request(path, { method: "POST", body })).json()));
    addChip(file.name, upload);
  }

  /** @param {string} name @param {Promise<import("./posts.js").FileRef>} upload */
  function addChip(name, upload) {
    const [state, remover] = [icon("spinner"), iconButton(icon("close"), `Remove ${name}`, remove, "quiet")];
    const chip = chips.appendChild(h("span", "chip", state, h("span", "name", name), remover));
    uploads.set(chip, upload);
    upload.then(() => state.replaceWith(icon("file")), remove);
    upload.catch(complain);

    function remove() {
      uploads.delete(chip);
      chip.remove();
    }
  }

  /** Puts a message back before what has been written since. @param {import("./outbox.js").Unsent} message */
  function takeBack(message) {
    for (const file of message.files) addChip(file.name, Promise.resolve(file));
    offer([message.text, text.value].filter(Boolean).join("\n\n"));
  }

  async function submit() {
    const loaded = await Promise.all([...uploads].map(async ([chip, upload]) => ({ chip, file: await upload })));
    // One may have been removed while it was on its way.
    const kept = loaded.filter(({ chip }) => uploads.has(chip));
    const files = kept.map(({ file }) => file);
    if (!text.value.trim() && files.length === 0) return;
    if (new Blob([JSON.stringify(text.value)]).size > MAX_TEXT_BYTES) {
      return complain("This text is over 1 MB; attach it as a file");
    }
    send({ chat, text: text.value.trim(), files });
    for (const { chip } of kept) {
      uploads.delete(chip);
      chip.remove();
    }
    offer("");
  }

  /** A secret has a field of its own, which the browser neither shows nor stores. @param {string | undefined} name */
  function expectSecret(name) {
    secret.placeholder = name ?? "";
    if (secret.hidden === !name) return;
    [secret.hidden, text.hidden, attacher.hidden, secret.value] = [!name, !!name, !!name, ""];
    if (hasKeyboard.matches) (name ? secret : text).focus();
  }

  /** It skips the outbox, which is in the browser's storage. */
  async function submitSecret() {
    const message = { key: randomName(), text: secret.value };
    if (!message.text.trim()) return;
    await persist(() => post(`/api/chats/${chat}`, message));
    secret.value = "";
  }

  /** @param {FileList | null | undefined} files @param {Event} event */
  function attachAll(files, event) {
    if (files?.length) event.preventDefault();
    for (const file of files ?? []) attach(file);
  }

  text.oninput = () => write(text.value);
  text.onpaste = (event) => {
    // Office programs put a picture of the text beside it.
    const isText = ["text/plain", "text/html"].every((type) => event.clipboardData?.types.includes(type));
    if (!isText) attachAll(event.clipboardData?.files, event);
  };
  text.onkeydown = (event) => {
    const command = commands.querySelector("button");
    if (command && event.key === "Tab" && !event.shiftKey) {
      event.preventDefault();
      return command.click();
    }
    // Safari ends a composition before the key that ends it arrives, and gives that key this code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || !hasKeyboard.matches) return;
    event.preventDefault();
    element.requestSubmit();
  };
  picker.onchange = (event) => {
    attachAll(picker.files, event);
    picker.value = "";
  };
  text.value = localStorage.getItem(saved) ?? "";
  requestAnimationFrame(() => {
    write(text.value);
    if (hasKeyboard.matches) text.focus();
  });
  return { element, stopper, offer, takeBack, attachAll, expectSecret };
}
