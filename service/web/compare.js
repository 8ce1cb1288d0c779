// Jobs side by side: their scores by class, and the settings in which they differ.
import { get, routeOf } from "./api.js";
import { change, el, fill, nameLink, score, table } from "./parts.js";

export function compareView(ids) {
  document.title = "Comparison · dpl";
  const content = el("section");

  async function refresh() {
    const all = await Promise.all(ids.map((id) => get(routeOf({ kind: "job", id }))));
    const jobs = all.filter((job) => job.miou != null);
    const headings = () => jobs.map((job) => [nameLink(job), el("small", {}, job.owner)]);
    const settings = differingSettings(jobs);
    fill(content,
      warnings(all, jobs).map((text) => el("p", { class: "warning" }, text)),
      table(["IoU", ...headings()], scoreRows(jobs), { id: "comparison" }),
      el("p", { class: "aside" }, "The best of each row is marked, and small figures are differences from the first job. Another seed can move a score by more than these."),
      settings.length > 0 && [el("h2", {}, "Settings that differ"), table(["Setting", ...headings()], settings, { id: "settings" })]);
    return false;
  }

  return { nodes: [el("h1", {}, "Comparison"), content], refresh };
}

const differ = (values) => new Set(values.map((value) => JSON.stringify(value))).size > 1;

function warnings(all, jobs) {
  const testSet = ({ job: { test }, result }) => [test.images, test.labels, test.root, test.split, result.images.test];
  return [
    ...all.filter((job) => !jobs.includes(job)).map((job) => `${job.name} has no scores, so it is left out.`),
    differ(jobs.map(testSet)) && "These jobs name different test sets, so their scores may not be comparable.",
    differ(jobs.map((job) => job.result.scored_classes.toSorted())) && "Their means cover different classes, so compare them by class.",
  ].filter(Boolean);
}

function scoreRows(jobs) {
  const byClass = jobs.map((job) => new Map(Object.entries(job.result.scores.adapted.iou)));
  const classes = [...new Set(jobs.flatMap((job) => job.result.classes))];
  const scored = classes.filter((name) => byClass.some((iou) => iou.has(name)));
  return [
    [el("b", {}, "mIoU"), ...cells(jobs.map((job) => job.miou))],
    ["Gain over source only", ...jobs.map((job) => change(job.gain))],
    ...scored.map((name) => [el("bdi", {}, name), ...cells(byClass.map((iou) => iou.get(name)))]),
  ];
}

function cells(values) {
  const known = values.filter((value) => value != null);
  const best = differ(known.map(score)) ? Math.max(...known) : NaN;
  return values.map((value, index) => {
    const difference = index > 0 && value != null && values[0] != null && el("small", {}, change(value - values[0]));
    return el("td", { class: value === best && "main" }, score(value) ?? "–", difference);
  });
}

function differingSettings(jobs) {
  const settings = jobs.map((job) => new Map(flattened(job.job)));
  const keys = [...new Set(settings.flatMap((each) => [...each.keys()]))].filter((key) => key !== "name");
  const rows = keys.map((key) => [key, ...settings.map((each) => String(each.get(key) ?? "–"))]);
  return rows.filter(([, ...values]) => differ(values));
}

function flattened(document, prefix = "") {
  return Object.entries(document).flatMap(([key, value]) =>
    value?.constructor === Object ? flattened(value, `${prefix}${key}.`) : [[prefix + key, value]]);
}
