// Starts the page: it asks for a login until the broker accepts one, and then opens the shell.

import { explain, read, refusedWith } from "./api.js";
import { authorization, forget, remember } from "./credentials.js";
import { fill, part } from "./dom.js";
import { openShell } from "./shell.js";

const entrance = part("entrance", HTMLElement);
const problem = part("login-problem", HTMLElement);
const user = part("user", HTMLInputElement);
const password = part("password", HTMLInputElement);

/** Reloading leaves nothing in memory of what this user could see. */
function logOut() {
  forget();
  location.reload();
}

function askForLogin() {
  entrance.hidden = false;
  const field = user.value ? password : user;
  field.focus();
  field.select();
}

let entering = false;

async function enter() {
  entering = true;
  fill(problem);
  try {
    const { name } = await read("whoami");
    entrance.remove();
    openShell(name, logOut);
  } catch (error) {
    const refused = refusedWith(error, 401);
    if (refused) forget();
    fill(problem, refused ? `The login was refused: ${explain(error)}` : explain(error));
    askForLogin();
  }
  entering = false;
}

part("logout", HTMLElement).addEventListener("click", logOut);
part("login", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (entering) return;
  remember(user.value, password.value);
  void enter();
});

if (authorization()) void enter();
else askForLogin();
