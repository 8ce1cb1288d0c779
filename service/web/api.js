// Requests to the service. Addresses are relative, so that the page also works under a proxy's prefix.

export async function request(path, method = "GET") {
  const response = await fetch(path, { method }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 401) location.reload(); // The session has ended, so this shows the form.
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The service answered ${response.status}.`);
}

export const get = async (path) => (await request(path)).json();

export const routeOf = ({ kind, id }) => `v1/${encodeURIComponent(kind)}s/${encodeURIComponent(id)}`;

export const isActive = (job) => ["queued", "running"].includes(job.state);
