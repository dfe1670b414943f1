// Requests to the gateway. Paths are relative to the page, so a path prefix works.

/** Throws the server's own message if it refuses. */
export async function request(path, options = {}) {
  const response = await fetch(path, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

export async function json(path, options) {
  return (await request(path, options)).json();
}

export function postJson(fields, signal) {
  const headers = { "content-type": "application/json" };
  return { method: "POST", headers, body: JSON.stringify(fields), signal };
}

/** An array becomes `name[]`, once for each item. */
export function postForm(fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (Array.isArray(value)) value.forEach((item) => body.append(`${name}[]`, item));
    else body.append(name, value);
  }
  return { method: "POST", body, signal };
}

/** The codes in a reply's header, in the shape that warnings have in a body. */
export function warningsOf(response) {
  const codes = response.headers.get("x-voxfleet-warnings")?.split(", ") ?? [];
  return codes.map((code) => ({
    code,
    message: code.replace(/^(.+)_ignored$/, "This model cannot use the $1, and went on without."),
  }));
}

/** Server-sent events, up to one of the type `last`. It throws if that never comes. */
export async function* events(response, last) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection broke before the reply was complete.");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
      if (event.type === last) return;
    }
  }
}
