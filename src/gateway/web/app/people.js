import { get, post } from "./api.js";
import { button, confirmed, h } from "./dom.js";
import { capitalized, fromNow } from "./format.js";
import { badge, facts, loaded, page, paged, row, section } from "./page.js";
import { overview } from "./shell.js";

/**
 * @typedef {{channel: string, id: string, name: string}} Someone
 * @typedef {Someone & {code: string, expires_at: number}} Asking
 * @typedef {Someone & {role: string, paired_at: number}} Person
 * @typedef {{id: number, name: string, paired_at: number, seen_at: number}} Device
 */

/** @param {Person} [last] @returns {Promise<[Person[], boolean]>} */
async function pairedAfter(last) {
  const { people, more } = await get("/api/people/paired", { channel: last?.channel, id: last?.id });
  return [people, more];
}

/** @param {import("./main.js").Visit} visit */
export function peoplePage({ signal }) {
  /** @param {string} path @param {unknown} [body] @returns {Promise<void>} */
  const change = (path, body) => post(path, body).finally(everyone.reload);

  /** @param {Asking} request */
  function requestRow({ channel, id, name, code, expires_at }) {
    const letIn = (/** @type {object} */ rights) => change("/api/people/approve", { channel, code, ...rights });
    const asOwner = async () => {
      const rights = `They get your rights and your memory. Go on only if your own account was given the code ${code}.`;
      const isSure = await confirmed("Is this your own account?", rights, "Make owner");
      if (isSure) await letIn({ role: "owner", same_as: "owner" });
    };
    const about = facts(`${capitalized(channel)} ${id}`, `expires ${fromNow(expires_at)}`);
    const actions = [button("Let in", () => letIn({ role: "member" }), "primary"), button("This is me", asOwner)];
    return row([h("h3", "", h("bdi", "name", name), h("code", "", code)), about], actions);
  }

  /** @param {Person} person */
  function personRow({ channel, id, name, role, paired_at }) {
    const revoke = async () => {
      const isSure = await confirmed(`Shut ${name} out?`, "What they have under way is stopped.", "Revoke");
      if (isSure) await change("/api/people/revoke", { channel, id });
    };
    const about = facts(`${capitalized(channel)} ${id}`, `paired ${fromNow(paired_at)}`);
    return row([h("h3", "", h("bdi", "name", name), badge(role)), about], [button("Revoke", revoke, "quiet danger")]);
  }

  /** @param {Device} device @param {boolean} isThis */
  function deviceRow({ id, name, paired_at, seen_at }, isThis) {
    const revoke = async () => {
      const isSure = await confirmed(`Shut ${name} out?`, "It needs a new code to get in again.", "Revoke");
      if (isSure) await change(`/api/devices/${id}/revoke`);
    };
    const title = h("h3", "", h("bdi", "name", name), isThis && badge("active", "This device"));
    const about = facts(`paired ${fromNow(paired_at)}`, !isThis && `seen ${fromNow(seen_at)}`);
    return row([title, about], [button("Revoke", revoke, "quiet danger")]);
  }

  const everyone = loaded(async () => {
    /** @type {{requests: Asking[], devices: Device[], this_device: number}} */
    const { requests, devices, this_device } = await get("/api/people");
    const people = await paged(pairedAfter, personRow, undefined);
    const nobody = row([
      h("p", "muted", "Nobody is asking. A stranger who writes to your bot gets a code, and appears here."),
    ]);
    const advice = h("span", "", "To pair another, run ", h("code", "", "steadyclaw devices pair"), ".");
    return [
      section("Pairing requests", requests.length > 0 ? requests.map(requestRow) : [nobody]),
      section(
        "Your devices",
        devices.map((device) => deviceRow(device, device.id === this_device)),
        advice,
      ),
      people && h("section", "", h("h2", "", "Paired people"), people),
    ];
  });
  overview.addEventListener("change", everyone.reload, { signal });
  return page({ title: "People", about: "Who may talk to your assistant, and from where." }, everyone.element);
}
