// One job of any kind: its state, controls, scores, stages, downloads and log.
import { get, isActive, request, routeOf } from "./api.js";
import { activity, change, date, el, fill, score, stateBadge, table } from "./parts.js";
import { stagesPart } from "./stages.js";

const ACTIONS = {
  Pause: ["queued", "running"],
  Resume: ["paused", "failed", "cancelled"],
  Cancel: ["queued", "running", "paused"],
};
const OUTCOMES = { sweep: sweepTable, prediction: maskCounts }; // Other kinds show scores, if they have any.
const MAX_DOWNLOADS = 200;
const MAX_LOG_CHARACTERS = 200_000;

export function jobView(page, address) {
  const route = routeOf(address);
  const [summary, controls, outcome, downloads] = [1, 2, 3, 4].map(() => el("section"));
  const refusal = el("p", { class: "error", role: "alert", hidden: true });
  const stages = stagesPart(route);
  const log = logPart(route);
  let files = [], listedAt;

  async function act(action) {
    refusal.hidden = true;
    await request(`${route}/${action.toLowerCase()}`, "POST").catch((error) => {
      Object.assign(refusal, { textContent: error.message, hidden: false });
    });
    page.refresh();
  }

  const fileUrl = (path) => `${route}/artifacts/${path.split("/").map(encodeURIComponent).join("/")}`;

  function showControls(job) {
    const mayAct = page.is_admin || job.owner === page.person;
    const actions = Object.keys(ACTIONS).filter((action) => ACTIONS[action].includes(job.state));
    const links = [
      files.includes("report.html") && el("a", { class: "button primary", href: fileUrl("report.html"), target: "_blank" }, "Report"),
      job.mlflow.url && el("a", { class: "button", href: job.mlflow.url, target: "_blank" }, "MLflow run"),
    ];
    const buttons = actions.map((action) => el("button", { disabled: !mayAct, click: () => act(action) }, action));
    const whose = !mayAct && actions.length > 0 && el("small", {}, "Only its owner and the administrator may change it.");
    fill(controls, el("div", { class: "row" }, links, buttons, whose));
  }

  function showDownloads(job) {
    const item = (path) => el("li", {}, el("a", { href: fileUrl(path), download: "" }, path));
    fill(downloads, files.length > 0 && [
      el("h2", {}, "Downloads"),
      el("ul", { class: "downloads" }, files.slice(0, MAX_DOWNLOADS).map(item)),
      job.state === "succeeded" && el("p", { class: "aside" }, el("code", {}, `dpl download ${address.id} --out DIR`), ` fetches all ${files.length}.`),
    ]);
  }

  async function refresh() {
    const job = await get(route);
    document.title = `${job.name} · dpl`;
    fill(summary, heading(job));
    if (listedAt !== job.updated_at) {
      files = (await get(`${route}/artifacts`)).items;
      listedAt = job.updated_at;
    }
    showControls(job);
    showDownloads(job);
    fill(outcome, await (OUTCOMES[job.kind] ?? scores)(job, page.headings));
    await Promise.all([stages.refresh(job), log.refresh()]);
    return isActive(job) || !job.mlflow.up_to_date;
  }

  return { nodes: [summary, controls, refusal, outcome, stages.node, downloads, log.node], refresh };
}

function heading(job) {
  const facts = [
    `${job.kind} ${job.id}`, `by ${job.owner}`, date(job.created_at), job.job.preset && `preset ${job.job.preset}`,
    job.device && `on ${job.device}`, job.priority && `priority ${job.priority}`, job.attempts > 1 && `attempt ${job.attempts}`,
  ];
  return [
    el("h1", {}, el("bdi", {}, job.name)),
    el("p", { class: "aside" }, stateBadge(job), " ", facts.filter(Boolean).join(" · ")),
    el("div", { id: "activity" }, activity(job)),
    job.error && el("p", { class: "error" }, job.error.message),
    job.mlflow.error && el("p", { class: "warning" }, `MLflow is not up to date: ${job.mlflow.error}`),
  ];
}

function scores({ result, gain }, headings) {
  if (!result?.verdict) return [];
  const title = (name) => headings[name] ?? name[0].toUpperCase() + name.slice(1);
  const figures = Object.entries(result.scores).map(([name, each]) =>
    el("div", { class: name === "adapted" && "main" }, el("small", {}, `${title(name)}, mIoU`), score(each.miou)));
  return [
    el("p", { id: "verdict" }, result.verdict),
    el("div", { class: "figures" }, figures, gain != null && el("div", {}, el("small", {}, "Gain"), change(gain))),
  ];
}

function maskCounts({ result }) {
  if (!result) return [];
  return [
    el("p", { id: "verdict" }, `${result.images} image(s) have a mask.`),
    result.unreadable > 0 && el("p", { class: "warning" }, [`${result.unreadable} could not be read:`, ...result.problems].join("\n")),
  ];
}

async function sweepTable(job) {
  const sheet = await get(`page/sweeps/${job.id}`);
  return [
    job.workload && el("p", { class: "aside" }, job.workload.summary),
    sheet.rows.length > 0 && el("div", {},
      el("h2", {}, "Table"), table(sheet.headings, sheet.rows, { id: "sweep" }), el("p", { class: "aside" }, sheet.caption)),
  ];
}

function logPart(route) {
  const text = el("pre", { id: "log", tabindex: 0 });
  const node = el("section", { hidden: true }, el("h2", {}, "Log"), text);
  let offset = "0";

  async function refresh() {
    for (;;) {
      const response = await request(`${route}/logs?offset=${offset}`);
      const more = await response.text();
      if (!more) return;
      offset = response.headers.get("X-Next-Offset");
      const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 20;
      node.hidden = false;
      text.textContent = (text.textContent + more).slice(-MAX_LOG_CHARACTERS);
      if (isAtEnd) text.scrollTop = text.scrollHeight;
    }
  }

  return { node, refresh };
}
