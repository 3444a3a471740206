// Kill, resend and dismiss. Rows move on a live page, so what can't be undone is confirmed by name.

import { ask } from "./api.js";
import { h } from "./dom.js";

const [dialog, toast] = ["dialog", "#toast"].map((selector) => document.querySelector(selector));
let toastTimer;

function confirm(question, consequence, verb) {
  const [yes, no] = ["#yes", "#no"].map((selector) => dialog.querySelector(selector));
  dialog.querySelector("#question").textContent = question;
  dialog.querySelector("#consequence").textContent = consequence;
  yes.textContent = verb;
  yes.onclick = () => dialog.close("yes");
  no.onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

function tell(text) {
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), 5000);
}

async function act(name, parameters, ifDone, ifTooLate) {
  try {
    tell((await ask(name, parameters, "POST")).done ? ifDone : ifTooLate);
    dispatchEvent(new Event("acted"));
  } catch (error) {
    const isSomeoneElses = name === "kill" && error.status === 409 && !parameters.force;
    if (!isSomeoneElses) tell(`Could not ${name}: ${error.message}`);
    else if (await confirm("Kill another user's task?", `The ${error.message.split(";")[0]}.`, "Kill anyway")) {
      await act(name, { ...parameters, force: true }, ifDone, ifTooLate);
    }
  }
}

export function killButton({ id, name }) {
  async function onclick() {
    if (await confirm(`Kill “${name}”?`, "Every process and task that it started is stopped too.", "Kill task")) {
      await act("kill", { id }, `Stopping “${name}”`, `“${name}” had already ended`);
    }
  }
  return h("button.danger", { onclick, key: id, "aria-label": `Kill ${name}` }, "Kill");
}

export function messageButtons({ id, session, name, canResend }) {
  const gone = "That message is no longer waiting";
  const resend = () => act("resend", { id, session }, "Sent again", gone);
  async function dismiss() {
    const consequence = "It will never reach its conversation. A task's result stays readable by its id.";
    if (await confirm(`Dismiss the message from “${name ?? id}”?`, consequence, "Dismiss message")) {
      await act("dismiss", { id, session }, "Dismissed", gone);
    }
  }
  return h(
    "div.buttons",
    canResend && h("button", { onclick: resend, key: "resend" }, "Resend"),
    h("button.danger", { onclick: dismiss, key: "dismiss" }, "Dismiss"),
  );
}
