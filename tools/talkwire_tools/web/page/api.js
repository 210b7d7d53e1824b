// The bridge's API, with the token that this browser keeps.

export class Refused extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export const token = {
  get: () => localStorage.getItem("talkwire-token") ?? "",
  set: (value) => localStorage.setItem("talkwire-token", value.trim()),
};

function address(path, query) {
  const url = new URL(`v1/${path}`, location.href);
  url.search = new URLSearchParams(query);
  return url;
}

export async function request(method, path, query = {}, options = {}) {
  let response;
  try {
    const headers = { Authorization: `Bearer ${token.get().replace(/[^!-~]/g, "?")}` };
    response = await fetch(address(path, query), { method, headers, ...options });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The bridge does not answer.");
  }
  const body = await response.json().catch(() => null);
  if (!response.ok) throw new Refused(body ?? { message: `The bridge answered ${response.status}.` });
  return body;
}

export function openSocket(path, query) {
  const url = address(path, query);
  url.protocol = url.protocol.replace("http", "ws");
  // A subprotocol is the only header that a page can set, and it allows few characters.
  const escaped = token.get().replace(/\W/g, (c) => `%${c.charCodeAt(0).toString(16).padStart(2, "0")}`);
  return new WebSocket(url, ["bearer", escaped]);
}

export const speakerPath = (name) => `speakers/${encodeURIComponent(name)}`;
