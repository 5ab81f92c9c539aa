import { pair } from "./api.js";
import { explain, form, h } from "./dom.js";

/** The first that a browser's name has is its system. */
const SYSTEMS = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];

/** @param {string | undefined} linked The code of a link. @param {() => void} onPaired */
export function pairPage(linked, onPaired) {
  const system = SYSTEMS.find((name) => navigator.userAgent.includes(name));
  const name = h("input", { value: `${system ?? "My"} browser`, required: true, maxLength: 64 });
  const code = h("input", { className: "secret", value: linked ?? "", required: true, spellcheck: false });
  Object.assign(code, { autocomplete: "one-time-code", autocapitalize: "characters" });
  requestAnimationFrame(() => (linked ? name : code).focus());
  const codeField = h("label", { hidden: Boolean(linked) }, "Pairing code", code);
  const trouble = h("p", { className: "trouble", role: "alert" });
  const submit = async () => {
    try {
      await pair(code.value, name.value);
    } catch (error) {
      [trouble.textContent, codeField.hidden] = [explain(error), false];
      return code.select();
    }
    onPaired();
  };
  const advice = linked
    ? ["It will be able to chat as you, and to see and approve all that your assistant does."]
    : ["Run ", h("code", "", "steadyclaw devices pair"), " where your assistant lives, and type the code it prints."];
  return h(
    "main",
    "pair",
    form(
      "card",
      submit,
      h("img", { src: "/app/icon.svg", alt: "" }),
      h("h1", "", "Pair this device"),
      h("p", "", advice),
      codeField,
      h("label", "", "Device name", name),
      trouble,
      h("button", "button primary", "Pair"),
    ),
  );
}
