// Joins the address, the feed and the document.

/** @import { News } from "./feed.js" */
/** @import { Scene } from "./frame.js" */
/** @import { Route } from "./route.js" */
import { draw } from "./dom.js";
import { follow } from "./feed.js";
import { frame } from "./frame.js";
import { currentRoute } from "./route.js";
import { onSignIn, signIn } from "./session.js";

/** @type {Scene} */
const scene = { route: currentRoute(), content: null, trouble: null, wasRefused: false };
let following = new AbortController();

function redraw() {
  const page = document.getElementById("page");
  const focused = document.activeElement;
  if (page) draw(page, frame(scene, redraw));
  if (focused && !focused.isConnected) refocus(focused.getAttribute("href"));
  const title = [document.querySelector("h1")?.textContent, "Setpoint"].filter(Boolean).join(" · ");
  if (document.title !== title) document.title = title;
}

/**
 * An object that moves to another section, as when it converges, takes the focus along.
 * @param {string | null} href of the link that has gone
 */
function refocus(href) {
  const links = href ? [...document.querySelectorAll("a")] : [];
  links.find((link) => link.getAttribute("href") === href)?.focus({ preventScroll: true });
}

/**
 * @param {Route} route
 * @param {News} news
 */
function take(route, news) {
  if (typeof news === "string") {
    Object.assign(scene, { trouble: news, content: news === "locked" ? null : scene.content });
    return redraw();
  }
  const hasMoved = scene.content !== null && scene.route.place !== route.place;
  Object.assign(scene, { route, content: news, trouble: null });
  redraw();
  // As after any link.
  if (hasMoved) {
    document.querySelector("main")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

async function start() {
  following.abort();
  const { signal } = (following = new AbortController());
  scene.wasRefused = (await signIn()) || scene.wasRefused;
  const route = currentRoute();
  // A browser has six connections for all its tabs, so one that is out of sight holds none.
  if (!document.hidden) await follow(route, signal, (news) => take(route, news));
}

addEventListener("hashchange", start);
document.addEventListener("visibilitychange", start);
onSignIn(start);
addEventListener("resize", redraw);
// For the ages.
setInterval(() => document.hidden || redraw(), 1000);
redraw();
start();
