/** @file Signs in, keeps an eye on the server, and shows the view that the address names. */

import { addressOf, currentPlace } from "./address.js";
import { Problem, ask, hasToken, session, setToken } from "./api.js";
import { byId, el, patch } from "./dom.js";
import { Figures } from "./figures.js";
import { countOf } from "./format.js";
import { empty } from "./panel.js";
import { sleep } from "./schedule.js";
import { plain } from "./text.js";
import { offerThemes } from "./theme.js";
import { clusterView } from "./views/cluster.js";
import { groupView } from "./views/group.js";
import { groupsView } from "./views/groups.js";
import { keysView } from "./views/keys.js";
import { overview } from "./views/overview.js";
import { signInView } from "./views/sign-in.js";
import { topicView, topicsView } from "./views/topics.js";

/** @import {Place} from "./address.js" */
/** @import {Server} from "./replies.js" */

/**
 * What a view is given. Its signal aborts when it is left.
 * @typedef {{place: Place, signal: AbortSignal, server: Server, figures: Figures}} Visit
 */

const BEAT_MS = 1000;
/** A server that takes longer over its figures counts as lost. */
const SILENCE_MS = 5000;

/** @type {Map<string, (visit: Visit) => Node[]>} */
const VIEWS = new Map([
  ["overview", overview],
  ["topics", (visit) => (visit.place.name ? topicView(visit) : topicsView(visit))],
  ["keys", keysView],
  ["groups", (visit) => (visit.place.name ? groupView(visit) : groupsView(visit))],
  ["cluster", clusterView],
]);

/** Aborts when the token changes. */
let signedIn = new AbortController();
let visit = new AbortController();

/**
 * @param {Server} server
 * @param {Figures} figures
 */
function show(server, figures) {
  visit.abort();
  visit = new AbortController();
  const place = currentPlace();
  const view =
    VIEWS.get(place.section) ??
    (() => [el("h1", {}, "No such page"), empty("Pick a section above.")]);
  byId("view").replaceChildren(...view({ place, signal: visit.signal, server, figures }));
  document.title = [plain(place.name), plain(place.section), "Strandlog"]
    .filter(Boolean)
    .join(" · ");
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.getAttribute("data-section") === place.section ? "page" : null;
  }
}

/**
 * @param {Server | null} server
 * @param {Problem | null} problem
 */
function showState(server, problem) {
  const about = server && [
    `v${server.version}`,
    countOf(server.shards, "shard"),
    hasToken() && `${server.role} token`,
  ];
  patch(byId("server"), problem ? "offline" : about?.filter(Boolean).join(" · "));
  patch(
    byId("lost"),
    problem && `Connection lost: ${problem.message}. What you see may be stale. Trying again…`,
  );
  byId("lost").hidden = !problem;
  byId("cluster").hidden = !server?.node || server.role === "scoped";
  document.body.dataset.state = problem ? "lost" : server ? "live" : "";
}

/** Ends all that the last token has opened. */
function leave() {
  signedIn.abort();
  visit.abort();
  byId("notices").replaceChildren();
  byId("sign-out").hidden = true;
  showState(null, null);
}

/** Asks the server every second, from the first answer until the token changes. */
async function enter() {
  leave();
  signedIn = new AbortController();
  const [{ signal }, figures] = [signedIn, new Figures()];
  /** @type {Server | null} */
  let server = null;
  while (!signal.aborted) {
    const [terms, beat] = [
      { signal: AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MS)]) },
      sleep(BEAT_MS),
    ];
    try {
      if (!server) {
        const found = (server = /** @type {Server} */ (await ask("server", terms)));
        byId("sign-out").hidden = !hasToken();
        const move = () => {
          show(found, figures);
          byId("view").focus({ preventScroll: true });
          scrollTo(0, 0);
        };
        addEventListener("hashchange", move, { signal });
        show(server, figures);
      }
      if (server.role === "scoped") await ask("server", terms);
      else {
        const { time, bounds_micros, latencies, ...counted } = await ask("stats", terms);
        figures.take({ time, bounds_micros, latencies, figures: counted });
      }
      showState(server, null);
    } catch (error) {
      figures.interrupt();
      if (!signal.aborted) showState(server, Problem.of(error));
    }
    await beat;
  }
}

session.addEventListener("denied", (event) => {
  const refusal = hasToken() && event instanceof CustomEvent ? event.detail : null;
  leave();
  setToken(null);
  document.title = "Sign in · Strandlog";
  byId("view").replaceChildren(signInView(refusal, enter));
  byId("token").focus();
});

byId("sign-out").addEventListener("click", () => {
  setToken(null);
  byId("view").replaceChildren();
  enter();
});

const destination = /** @type {HTMLInputElement} */ (byId("destination"));
byId("go").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = addressOf("keys", destination.value);
  destination.value = "";
});
addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    event.ctrlKey ||
    event.metaKey ||
    event.target instanceof HTMLInputElement
  )
    return;
  event.preventDefault();
  destination.focus();
});

offerThemes(byId("theme"));
enter();
