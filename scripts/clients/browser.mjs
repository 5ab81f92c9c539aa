// A person at a browser, for tests/e2e/gateway/browser. Each line on stdin is `[tab, verb, ...arguments]`, and is
// answered with a line of JSON. Whatever a page should never do fails the next step.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
/** @type {Page[]} */
const tabs = [];
/** @type {string[]} */
const faults = [];

/** Each has a storage of its own, and so is a device. @param {string} url */
async function open(url) {
  const context = await browser.newContext({ locale: "en-GB", timezoneId: "UTC", reducedMotion: "reduce" });
  context.setDefaultTimeout(60_000);
  const page = await context.newPage();
  const { origin } = new URL(url);
  page.on("pageerror", (error) => faults.push(`an error: ${error.stack}`));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (sent) => new URL(sent.url()).origin === origin || faults.push(`a load of ${sent.url()}`));
  await page.goto(url);
  return tabs.push(page) - 1;
}

/** @param {Page} page @param {string} text */
const showing = (page, text) => page.getByText(text).filter({ visible: true }).first();

/** @param {Page} page @param {string} name */
function control(page, name) {
  const within = page.locator("dialog[open], body:not(:has(dialog[open]))");
  return within.getByRole("button", { name, exact: true }).or(within.getByRole("link", { name })).first();
}

/** @type {Record<string, (page: Page, ...args: any[]) => Promise<unknown>>} */
const VERBS = {
  open: (_, url) => open(url),
  go: (page, hash) => page.goto(new URL(hash, page.url()).href).then(() => {}),
  reload: (page) => page.reload().then(() => {}),
  see: (page, text) => showing(page, text).waitFor(),
  miss: (page, text) => showing(page, text).waitFor({ state: "detached" }),
  click: (page, name) => control(page, name).click(),
  fill: (page, label, text) => page.getByLabel(label, { exact: true }).fill(text),
  press: (page, key) => page.keyboard.press(key),
  attach: (page, name, base64) =>
    page.setInputFiles("input[type=file]", { name, mimeType: "text/plain", buffer: Buffer.from(base64, "base64") }),
  download: async (page, name) => {
    const [file] = await Promise.all([page.waitForEvent("download"), showing(page, name).click()]);
    return readFileSync(await file.path(), "utf8");
  },
  count: (page, selector) => page.locator(selector).count(),
  find: (page, selector) => page.locator(selector).first().waitFor(),
  evaluate: (page, expression) => page.evaluate(expression),
  // The next message reaches the gateway, and the answer is lost.
  loseAnswer: async (page) => {
    const lose = (/** @type {import("playwright-core").Route} */ route) => route.fetch().then(() => route.abort());
    await page.route("**/api/chats/*", lose, { times: 1 });
  },
  offline: (page, isOffline) => page.context().setOffline(isOffline),
  dress: async (page, width, height, colorScheme) => {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
  },
  screenshot: (page, path) => page.screenshot({ path }).then(() => {}),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [tab, verb, ...args] = JSON.parse(line);
  const value = await VERBS[verb](tabs[tab], ...args).catch(async (error) => {
    faults.push(`${error}\nThe page says: ${await tabs[tab]?.innerText("body")}`);
  });
  console.log(JSON.stringify({ value, faults: faults.splice(0) }));
}
await browser.close();
