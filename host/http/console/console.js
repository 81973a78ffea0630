// Keeps the overview live. Every page works without it.
const EVERY_MS = 2000;
const live = document.getElementById("live");
const offline = document.getElementById("offline");
const FOCUSABLE = "a, button";

function read(root) {
  const cells = [...root.querySelectorAll("[data-counter]")];
  return { at: performance.now(), cells, counts: new Map(cells.map(({ dataset }) => [dataset.counter, Number(dataset.count)])) };
}

// The readings of the last ten seconds.
const readings = live ? [read(live)] : [];

function show(fresh) {
  const [then, now] = [readings[0], read(fresh)];
  for (const cell of now.cells) {
    const more = now.counts.get(cell.dataset.counter) - then.counts.get(cell.dataset.counter);
    const rate = (1000 * more) / (now.at - then.at);
    cell.textContent = rate >= 0 ? rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 }) : "…";
  }
  readings.push(now);
  readings.splice(0, readings.length - 5);
  const name = (element) => element.getAttribute("href") ?? element.getAttribute("aria-label");
  const focused = live.contains(document.activeElement) ? name(document.activeElement) : null;
  live.replaceChildren(...fresh.childNodes);
  if (focused) {
    [...live.querySelectorAll(FOCUSABLE)].find((element) => name(element) === focused)?.focus({ preventScroll: true });
  }
}

async function refresh() {
  try {
    if (document.hidden || !getSelection().isCollapsed) return;
    const reply = await fetch("./", { signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status === 401) return location.reload();
    if (!reply.ok) throw new Error(page.querySelector("[role=alert]")?.textContent ?? `status ${reply.status}`);
    show(page.getElementById("live"));
    offline.hidden = true;
  } catch (error) {
    offline.textContent = `These figures are old, as feedweir gives no new ones: ${error.message}`;
    offline.hidden = false;
  } finally {
    setTimeout(refresh, EVERY_MS);
  }
}

if (live) setTimeout(refresh, EVERY_MS / 2);
