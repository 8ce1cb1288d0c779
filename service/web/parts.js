// The pieces that the views share. Text only ever enters the page as text nodes.

const SVG_TAGS = ["svg", "path", "text"];

/** Makes an element. An attribute that is a function listens for the event of its name. */
export function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat().filter((child) => child != null && child !== false);

/** Gives a node these children, but keeps those that are the same, so that a refresh costs no focus. */
export function fill(node, ...children) {
  const fresh = [...el("div", {}, ...children).childNodes];
  const old = [...node.childNodes];
  fresh.forEach((child, index) => {
    if (!old[index]) node.append(child);
    else if (!old[index].isEqualNode(child)) old[index].replaceWith(child);
  });
  old.slice(fresh.length).forEach((child) => child.remove());
}

export function table(headings, rows, attributes = {}) {
  const head = el("thead", {}, el("tr", {}, headings.map((heading) => el("th", {}, heading))));
  const cell = (content) => (content?.tagName === "TD" ? content : el("td", {}, content));
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell))));
  return el("div", { class: "scroll" }, el("table", attributes, head, body));
}

export const nameLink = (job) => el("a", { href: `#/${job.kind}/${job.id}` }, el("bdi", {}, job.name));

export const stateBadge = (job) => el("span", { class: `state ${job.state}` }, job.state);

export const score = (value) => value?.toFixed(1);

export function change(value) {
  if (value == null) return null;
  if (Math.abs(value) < 0.05) return el("span", {}, "0.0");
  return el("span", { class: value > 0 ? "up" : "down" }, (value > 0 ? "+" : "−") + score(Math.abs(value)));
}

export const date = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 && seconds % 1 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** Shows what an unfinished job waits for, or how far it is. */
export function activity({ state, progress, waiting_for }) {
  if (waiting_for) return [el("small", {}, `Waiting for ${waiting_for}`)];
  if (!progress || !["running", "paused"].includes(state)) return [];
  const words = [
    `${Math.floor(100 * progress.fraction)}%`,
    progress.stage,
    progress.steps > 1 && `step ${progress.step} of ${progress.steps}`,
    progress.eta_seconds != null && `${duration(progress.eta_seconds)} left`,
  ];
  return [el("progress", { value: progress.fraction }), el("small", {}, present(words).join(" · "))];
}
