// Talks to the server that served the page.

const token = new URLSearchParams(location.search).get("token");

export const address = (name, parameters) => `/api/${name}?${new URLSearchParams({ ...parameters, token })}`;

/** Throws an error with the HTTP `status`, which is 0 if the server did not answer. */
export async function ask(name, parameters, method = "GET") {
  let response;
  try {
    response = await fetch(address(name, parameters), { method, signal: AbortSignal.timeout(20_000) });
  } catch {
    throw Object.assign(new Error("`pitasks dash` does not answer; if it has stopped, start it again"), { status: 0 });
  }
  if (response.ok) return response.json();
  const fallback =
    response.status === 403
      ? "this page's token is no longer valid; open the address that `pitasks dash` printed"
      : `the server answered ${response.status}; see what \`pitasks dash\` printed`;
  const { error = fallback } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), { status: response.status });
}
