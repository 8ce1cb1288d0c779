// Shows the view that the address names, and keeps it fresh.
//
// A view is a function that returns its `nodes` and an async `refresh`, which says whether more is expected soon.
import { get, request } from "./api.js";
import { compareView } from "./compare.js";
import { jobView } from "./job.js";
import { listView } from "./list.js";

const BUSY_MS = 1500;
const IDLE_MS = 8000;

const trouble = document.querySelector("#trouble");
let session, view, timer;
let queue = Promise.resolve();

/** Refreshes the view now. Refreshes run one at a time, so that an old answer never replaces a newer one. */
function refresh() {
  queue = queue.then(async () => {
    clearTimeout(timer);
    let isBusy = false;
    try {
      session ??= await openSession();
      view ??= openView();
      isBusy = await view.refresh();
      trouble.hidden = true;
    } catch (error) {
      Object.assign(trouble, { textContent: error.message, hidden: false });
    }
    if (!document.hidden) timer = setTimeout(refresh, isBusy ? BUSY_MS : IDLE_MS);
  });
}

async function openSession() {
  const opened = await get("page/session");
  document.querySelector("#person").textContent = opened.person;
  document.querySelector("#mlflow").href = opened.mlflow;
  return opened;
}

/** The addresses are `#/?FILTERS`, `#/KIND/ID` and `#/compare/ID,ID`. */
function openView() {
  const [path, query] = location.hash.split("?");
  const [, kind, id] = path.split("/");
  const page = { ...session, refresh };
  let opened;
  if (!id) opened = listView(page, new URLSearchParams(query));
  else if (kind === "compare") opened = compareView(id.split(","));
  else opened = jobView(page, { kind, id });
  document.querySelector("main").replaceChildren(...opened.nodes);
  return opened;
}

addEventListener("hashchange", () => {
  view = null;
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.querySelector("#sign-out").addEventListener("click", async () => {
  await request("page/session", "DELETE");
  location.reload();
});
refresh();
