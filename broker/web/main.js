// Starts the page: it asks for a login until the broker accepts one, and then opens the shell.

import { explain, read, refusedWith } from "./api.js";
import { attempt, authorization, forget, remember } from "./credentials.js";
import { fill, part } from "./dom.js";
import { setUser } from "./rights.js";
import { closeShell, openShell } from "./shell.js";

const entrance = part("entrance", HTMLElement);
const problem = part("login-problem", HTMLElement);
const user = part("user", HTMLInputElement);
const password = part("password", HTMLInputElement);

let entering = false;

/** @param {string} why */
function askForLogin(why) {
  forget();
  closeShell();
  fill(problem, why);
  entrance.hidden = false;
  const field = user.value ? password : user;
  field.focus();
  field.select();
}

function forgetPlace() {
  history.replaceState(null, "", location.pathname);
}

/** Whose login was lost. Nobody else goes on at that user's place. */
let interrupted = "";

async function enter() {
  entering = true;
  fill(problem);
  try {
    const { name, tags } = await read("whoami");
    remember();
    setUser({ name, tags });
    if (interrupted && interrupted !== name) forgetPlace();
    interrupted = user.value = password.value = "";
    entrance.hidden = true;
    openShell(name, () => {
      interrupted = name;
      askForLogin(
        "Your login is no longer valid: the user, its password or its tags have changed.",
      );
    });
  } catch (error) {
    askForLogin(
      refusedWith(error, 401) ? `The login was refused: ${explain(error)}` : explain(error),
    );
  }
  entering = false;
}

part("logout", HTMLElement).addEventListener("click", () => {
  askForLogin("");
  forgetPlace();
});
part("login", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (entering) return;
  attempt(user.value, password.value);
  void enter();
});

if (authorization()) void enter();
else askForLogin("");
