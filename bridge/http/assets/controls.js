// Buttons that copy text or open a dialog. The handlers are on the window, since a refresh adds and removes buttons.

import { byId } from "./dom.js";

const COPIED_MS = 2000;

async function copy(button) {
  const source = byId(button.dataset.copy);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Plain HTTP on a LAN has no clipboard API.
    getSelection().selectAllChildren(source);
    isCopied = document.execCommand("copy");
  }
  button.textContent = isCopied ? "Copied" : "Selected";
  button.toggleAttribute("data-keep", true);
  setTimeout(() => {
    button.textContent = "Copy";
    button.removeAttribute("data-keep");
  }, COPIED_MS);
}

export function enableControls() {
  addEventListener("click", ({ target }) => {
    if (target.matches("[data-copy]")) copy(target);
    // A list that is held can still have the button of a dialog that is gone.
    if (target.matches("[data-opens]")) byId(target.dataset.opens)?.showModal();
    if (target.matches("[data-closes]")) target.closest("dialog").close();
    if (target.matches("[data-focuses]")) byId(target.dataset.focuses).focus();
  });
  addEventListener("change", ({ target }) => {
    if (target.matches("[data-submit]")) target.form.requestSubmit();
  });
}
