// The newest jobs of every kind, with a search.
import { get, isActive } from "./api.js";
import { activity, change, date, el, fill, nameLink, score, stateBadge } from "./parts.js";

const STATES = ["queued", "running", "paused", "succeeded", "failed", "cancelled"];
const COLUMNS = { pick: "", name: "Name", owner: "Owner", status: "State", activity: "Progress", miou: "mIoU", gain: "Gain" };
const PAGE = 20;
const MOST = 200; // The API's longest page.
const TYPING_MS = 200;

const picked = new Set(); // It outlives a search, so that jobs from several can be compared.

export function listView(page, filters) {
  document.title = "Jobs · dpl";
  let count = PAGE, typing;

  function filter(name, value) {
    value ? filters.set(name, value) : filters.delete(name);
    history.replaceState(null, "", `#/?${filters}`);
    count = PAGE;
    clearTimeout(typing);
    typing = setTimeout(page.refresh, TYPING_MS);
  }

  function choice(name, label, options) {
    const all = options.map(([value, text]) => el("option", { value, selected: value === filters.get(name) }, text));
    return el("select", { "aria-label": label, change: (event) => filter(name, event.target.value) }, all);
  }

  const search = el("input", {
    type: "search", placeholder: "Search by name", "aria-label": "Search by name", maxlength: 200,
    value: filters.get("name"), input: () => filter("name", search.value.trim()),
  });
  const owners = new Map([["", "Everyone"], [page.person, "Mine"]]);
  if (filters.has("owner") && !owners.has(filters.get("owner"))) owners.set(filters.get("owner"), filters.get("owner"));
  const states = [["", "Any state"], ...STATES.map((state) => [state, state])];
  const compare = el("button", { class: "primary", click: () => (location.hash = `#/compare/${[...picked]}`) });
  const clear = el("button", { class: "plain", click: unpickAll }, "Clear");
  const more = el("button", { hidden: true, click: () => { count = Math.min(2 * count, MOST); page.refresh(); } }, "Show more");
  const body = el("tbody");
  const remark = el("p", { class: "aside" });

  function showPicked() {
    compare.textContent = picked.size ? `Compare ${picked.size}` : "Compare";
    compare.disabled = picked.size < 2;
    compare.title = compare.disabled ? "Tick two or more jobs that have scores" : "";
    clear.hidden = !picked.size;
  }

  function unpickAll() {
    picked.clear();
    body.querySelectorAll("input").forEach((box) => (box.checked = false));
    showPicked();
  }

  function row(job) {
    const tick = (event) => { event.target.checked ? picked.add(job.id) : picked.delete(job.id); showPicked(); };
    const about = [job.kind !== "job" && job.kind, date(job.created_at), job.priority && `priority ${job.priority}`];
    const cells = {
      pick: job.miou != null && el("input", { type: "checkbox", "aria-label": `Compare ${job.name}`, value: job.id, change: tick }),
      name: [nameLink(job), el("small", {}, about.filter(Boolean).join(" · "))],
      owner: el("a", { href: `#/?${new URLSearchParams({ owner: job.owner })}` }, el("bdi", {}, job.owner)),
      status: stateBadge(job),
      activity: job.error ? el("small", {}, shortened(job.error.message)) : activity(job),
      miou: score(job.miou),
      gain: change(job.gain),
    };
    return el("tr", {}, Object.keys(COLUMNS).map((name) => el("td", { class: name }, cells[name])));
  }

  async function refresh() {
    const query = new URLSearchParams([...filters, ["limit", count]]);
    const pages = await Promise.all(page.kinds.map((kind) => get(`v1/${kind}s?${query}`)));
    const jobs = pages.flatMap((each) => each.items).sort((a, b) => new Date(b.created_at) - new Date(a.created_at));
    fill(body, jobs.slice(0, count).map(row));
    body.querySelectorAll("input").forEach((box) => (box.checked = picked.has(box.value)));
    const hasMore = jobs.length > count || pages.some((each) => each.next_cursor);
    more.hidden = !hasMore || count === MOST;
    if (!jobs.length) fill(remark, filters.size ? "No job matches." : ["No jobs yet. Send one with ", el("code", {}, "dpl submit job.yaml"), "."]);
    else fill(remark, hasMore && count === MOST && "Search to find older jobs. ", "Gain is in points of mIoU, over the better source-only model.");
    return jobs.some(isActive);
  }

  showPicked();
  const headings = Object.entries(COLUMNS).map(([name, text]) => el("th", { class: name }, text));
  const nodes = [
    el("h1", {}, "Jobs"),
    el("div", { class: "row" }, search, choice("owner", "Owner", [...owners]), choice("state", "State", states), compare, clear),
    el("table", { id: "jobs" }, el("thead", {}, el("tr", {}, headings)), body),
    remark,
    more,
  ];
  return { nodes, refresh };
}

const shortened = (text) => (text.length > 120 ? `${text.slice(0, 120)}…` : text);
