// A job's stages, from its events. Each opens to its loss curves or its picture.
import { get } from "./api.js";
import { duration, el, fill } from "./parts.js";

const PLOT = { left: 40, right: 254, top: 6, bottom: 92 };
const PICTURE_ROWS = {
  Evaluate: "From the top: images, their true labels, and the model's predictions.",
  Label: "Images, above the pseudo labels that they were given.",
  Translate: "Images, above their translations.",
};

export function stagesPart(route) {
  const node = el("section", { id: "stages", hidden: true }, el("h2", {}, "Stages"));
  const stages = new Map();
  let cursor = "0-0", hasNewPictures = false, hasOpenedOne = false;

  function stageOf({ key, stage: name, stage_kind: kind }) {
    if (!stages.has(key)) {
      const stage = { key, name, kind, losses: new Map(), status: el("small"), content: el("div") };
      const toggle = () => showContent(stage);
      stage.node = el("details", { class: "stage", toggle }, el("summary", {}, name, stage.status), stage.content);
      stages.set(key, stage);
      node.append(stage.node);
      node.hidden = false;
    }
    return stages.get(key);
  }

  function take(event) {
    if (event.type === "stage_started") {
      stageOf(event);
    } else if (event.type === "stage_finished") {
      stageOf(event).finished ??= event; // A later attempt reports it again, as found in the store.
      hasNewPictures = true;
    } else if (event.type === "losses") {
      const stage = stageOf(event);
      if (!hasOpenedOne) stage.node.open = hasOpenedOne = true;
      for (const [term, value] of Object.entries(event.losses)) {
        if (!stage.losses.has(term)) stage.losses.set(term, []);
        stage.losses.get(term).push([event.step, value]);
      }
    }
  }

  function showContent({ key, name, kind, losses, hasPicture, node, content }) {
    if (!node.open) return;
    fill(content,
      hasPicture && el("small", {}, PICTURE_ROWS[kind]),
      hasPicture && el("img", { src: `${route}/pictures/${key}`, alt: `Examples from ${name}` }),
      el("div", { class: "curves" }, [...losses].map(([term, points]) => curve(term, points))));
  }

  async function refresh(job) {
    for (let page; (page = await get(`${route}/events?progress=false&cursor=${cursor}`)).items.length; ) {
      page.items.forEach(take);
      cursor = page.next_cursor;
    }
    if (hasNewPictures) {
      const keys = new Set((await get(`${route}/pictures`)).items.map((picture) => picture.key));
      stages.forEach((stage) => (stage.hasPicture = keys.has(stage.key)));
      hasNewPictures = false;
    }
    for (const stage of stages.values()) {
      const holds = stage.hasPicture ? "picture" : stage.losses.size && "losses";
      fill(stage.status, [holds, status(stage.finished, job)].filter(Boolean).join(" · "));
      stage.node.classList.toggle("bare", !holds);
      showContent(stage);
    }
  }

  return { node, refresh };
}

function status(finished, job) {
  if (finished) return finished.cached ? "reused" : duration(finished.seconds);
  return job.state === "running" ? "running" : "unfinished";
}

/** Draws one loss term against the step, on a scale of its own. */
function curve(term, points) {
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const x = (step) => PLOT.left + ((step - first) / (last - first || 1)) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - ((value - low) / (high - low || 1)) * (PLOT.bottom - PLOT.top);
  const label = (text, x, y, anchor) => el("text", { x, y, "text-anchor": anchor }, text);
  const short = (value) => String(Number(value.toPrecision(3)));
  return el("figure", {},
    el("figcaption", {}, `${term} loss: ${short(values.at(-1))}`),
    el("svg", { viewBox: "0 0 260 108", role: "img", "aria-label": `${term} loss by step` },
      el("path", { class: "axis", d: `M${PLOT.left} ${PLOT.top}V${PLOT.bottom}H${PLOT.right}` }),
      el("path", { class: "line", d: `M${points.map(([step, value]) => `${x(step)} ${y(value)}`).join("L")}h0` }),
      label(short(high), PLOT.left - 4, PLOT.top + 5, "end"),
      label(short(low), PLOT.left - 4, PLOT.bottom, "end"),
      label(first, PLOT.left, PLOT.bottom + 13, "start"),
      label(`step ${last}`, PLOT.right, PLOT.bottom + 13, "end")));
}
