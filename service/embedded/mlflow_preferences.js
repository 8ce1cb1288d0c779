// Runs before a browser first gets MLflow's own page. MLflow has no defaults on the server for its view, its
// columns or its assistant's panel, and keeps all three as preferences in the browser. This sets those that
// the user has not, from the view that `workers/tracking/view.py` saves in the experiment.
const VIEW_TAG = "mlflow.sharedViewState.dpl";

async function prepare() {
  localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
  localStorage["mlflow.assistant.panelOpen_v1"] = "false";
  const filter = encodeURIComponent(`tags.\`${VIEW_TAG}\` != ''`);
  const answer = await fetch(`ajax-api/2.0/mlflow/experiments/search?max_results=100&filter=${filter}`);
  const { experiments = [] } = await answer.json();
  for (const { experiment_id, tags } of experiments) {
    const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment_id}"]-ReactComponentState`;
    const own = JSON.parse(localStorage[key] ?? "{}");
    if (!own.selectedColumns?.some((column) => column.startsWith("metrics."))) {
      const view = JSON.parse(JSON.parse(tags.find((tag) => tag.key === VIEW_TAG).value).state);
      localStorage[key] = JSON.stringify({ ...own, ...view });
    }
  }
  if (experiments.length && !location.hash) {
    history.replaceState(null, "", `#/experiments/${experiments[0].experiment_id}/runs`);
  }
  return experiments.length > 0;
}

prepare().catch(() => false).then((isDone) => {
  const { cookie } = document.documentElement.dataset; // With it, the next request gets MLflow's own page.
  document.cookie = `${cookie}=1; path=/; samesite=lax; max-age=${isDone ? 86400 : 30}`;
  location.reload();
});
