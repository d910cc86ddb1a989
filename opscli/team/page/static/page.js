// Sends each form as JSON. One with data-challenge first has the passkey answer that challenge.
"use strict";

const toBytes = (text) =>
  Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function post(path, body) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) {
    throw new Error(answer.error_description ?? `The server answered ${response.status}.`);
  }
  return answer;
}

async function usePasskey({ create, get }) {
  const publicKey = create ?? get;
  publicKey.challenge = toBytes(publicKey.challenge);
  const known = publicKey.allowCredentials ?? publicKey.excludeCredentials ?? [];
  for (const each of [...known, ...(create ? [publicKey.user] : [])]) each.id = toBytes(each.id);

  const { id, type, response } = await navigator.credentials[create ? "create" : "get"]({ publicKey });
  const parts = create ? ["attestationObject"] : ["authenticatorData", "signature"];
  const encoded = ["clientDataJSON", ...parts].map((part) => [part, toText(response[part])]);
  return { id, rawId: id, type, response: Object.fromEntries(encoded) };
}

async function send(form) {
  const fields = Object.fromEntries(new FormData(form));
  if (!form.dataset.challenge) return post(form.dataset.send, fields);
  const asked = await post(form.dataset.challenge, fields);
  if (asked.go) return asked;
  const credential = await usePasskey(asked);
  return post(form.dataset.send, { ...fields, nonce: asked.nonce, credential });
}

const EXPLAINED = {
  NotAllowedError: "The passkey was not used, so nothing changed. Try again.",
  InvalidStateError: "This device already has your passkey.",
  SecurityError: "A passkey needs the server's name in the address, not its IP address.",
};

for (const form of document.forms) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    const alert = form.querySelector("[role=alert]");
    button.disabled = true;
    alert.textContent = "";
    try {
      location.assign((await send(form)).go);
    } catch (error) {
      alert.textContent = EXPLAINED[error.name] ?? error.message;
      button.disabled = false;
    }
  });
}

// A phone keeps a tab for days, and a list must not look current when it is not.
if (document.querySelector("[data-reload]")) {
  document.addEventListener("visibilitychange", () => document.hidden || location.reload());
}
addEventListener("pageshow", (event) => event.persisted && location.reload());
