const SVG = "http://www.w3.org/2000/svg";

/** Strokes on a grid of 24. */
const PATHS = {
  alert: "M12 4 2.8 20h18.4L12 4zM12 10v4.5M12 17.2v.1",
  back: "M14.5 6l-6 6 6 6",
  bars: "M5 20v-8M12 20V4M19 20V9",
  chat: "M6 4.5h12a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3h-6l-5 4v-4H6a3 3 0 0 1-3-3v-6a3 3 0 0 1 3-3z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  clip: "M19.5 11.5l-7.3 7.3a4.8 4.8 0 0 1-6.8-6.8l7.8-7.8a3.2 3.2 0 0 1 4.5 4.5L10 16.4a1.6 1.6 0 0 1-2.3-2.3l7-7",
  clock: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0zM12 7.5V12l3 2",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  copy: "M10 8h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8a2 2 0 0 1-2-2v-8a2 2 0 0 1 2-2zM4 15V6a2 2 0 0 1 2-2h9",
  file: "M13.5 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V8.5L13.5 3zM13 3.5V9h5.5",
  flag: "M5.5 21V4h13l-3 4.5 3 4.5h-13",
  inbox: "M3 13l3-8h12l3 8v5a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2v-5zM3 13h5l1.5 3h5l1.5-3h5",
  list: "M4 6h16M4 12h16M4 18h10",
  mark: "M8 3.5h8a2 2 0 0 1 2 2v15l-6-4-6 4v-15a2 2 0 0 1 2-2z",
  menu: "M4 8h16M4 16h16",
  people:
    "M13 8a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0zM3 20a6.5 6 0 0 1 13 0M16.5 5a3.5 3.5 0 0 1 0 6M19 15.5a6 6 0 0 1 2.5 4.5",
  plus: "M12 5v14M5 12h14",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0zM15.5 15.5 20 20",
  send: "M12 19V5M6 11l6-6 6 6",
  shield: "M12 3l7.5 3v6c0 4.5-3 7.5-7.5 9-4.5-1.5-7.5-4.5-7.5-9V6L12 3z",
  spinner: "M20 12a8 8 0 1 1-8-8",
  stop: "M8 8h8v8H8z",
  trash: "M4.5 7h15M9.5 7V4h5v3M6.5 7l1 13h9l1-13",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const [picture, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.classList.add("icon", `icon-${name}`);
  picture.ariaHidden = "true";
  path.setAttribute("d", PATHS[name]);
  picture.append(path);
  return picture;
}
