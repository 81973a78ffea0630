// Keeps figures live, and feeds the tail. Every page works without it.
//
// A live part is never replaced. Its nodes are changed in place, so that no click, focus or selection is lost, and its lists
// keep their order, so that nothing moves under a finger.
const EVERY_MS = 2000;
const PATIENCE_MS = 15000;
const TAIL_LINES = 200;
// A line that has gone stays for this many rounds before another takes its place.
const ROUNDS_GONE = 3;

const live = document.querySelector("[data-live]");
const notice = document.getElementById("live-notice");
const roundsGone = new WeakMap();
let remarks = new Set();
let rounds = 0;

function say(text) {
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

function isSelected(node) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
  if (selected) remarks.add("What you have selected stays as it was. The rest is live.");
  return selected;
}

function update(old, fresh) {
  if (old.isEqualNode(fresh) || old.hasAttribute?.("data-still")) return;
  if (old.nodeName !== fresh.nodeName) {
    if (!isSelected(old)) old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(old)) old.data = fresh.data;
  } else {
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    (old.dataset.list ? updateList : updateChildren)(old, fresh);
  }
}

function updateChildren(old, fresh) {
  const [before, now] = [[...old.childNodes], [...fresh.childNodes]];
  now.forEach((node, place) => (before[place] ? update(before[place], node) : old.append(node)));
  before.slice(now.length).filter((node) => !isSelected(node)).forEach((node) => node.remove());
}

// A list of "slots" has only links, and a new line takes the place of one that has gone. A "fixed" one has buttons.
function updateList(list, fresh) {
  const now = new Map([...fresh.children].map((item) => [item.dataset.key, item]));
  const free = [];
  for (const item of list.children) {
    const next = now.get(item.dataset.key);
    now.delete(item.dataset.key);
    roundsGone.set(item, next ? 0 : (roundsGone.get(item) ?? 0) + 1);
    if (next) update(item, next);
    else item.classList.add("gone");
    if (list.dataset.list === "fixed" && !next) item.querySelector("button")?.setAttribute("disabled", "");
    if (roundsGone.get(item) > ROUNDS_GONE && !item.matches(":hover, :focus-within")) free.push(item);
  }
  if (list.dataset.list === "fixed") {
    if (now.size || list.querySelector(".gone")) remarks.add("The list has changed. Reload the page to see it as it is now.");
    return;
  }
  for (const item of now.values()) free.length ? free.shift().replaceWith(item) : list.append(item);
  while (free.includes(list.lastElementChild)) list.lastElementChild.remove();
}

async function load(url, options) {
  const reply = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (reply.status === 401) location.reload();
  if (!reply.ok) throw new Error(page.querySelector("[role=alert]")?.textContent ?? `status ${reply.status}`);
  return page;
}

// Of two answers that cross, the one that was asked for last counts.
async function show(loading) {
  const round = ++rounds;
  const page = await loading;
  if (round !== rounds) return page;
  const fresh = page.querySelector("[data-live], #outcome");
  remarks = new Set();
  update(live, fresh);
  say([...remarks].join(" "));
  return page;
}

let switching = 0;
let refusedUntil = 0;

async function refresh() {
  try {
    if (!document.hidden && !switching && performance.now() > refusedUntil) await show(load(location.href));
  } catch (error) {
    say(`These figures are old, as feedweir gives no new ones: ${error.message}`);
  }
  if (live.hasAttribute("data-live")) setTimeout(refresh, EVERY_MS);
}

async function switchInPlace(event) {
  if (!event.target.hasAttribute("data-in-place")) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(event.target, event.submitter));
  let refusal;
  switching += 1;
  try {
    const page = await show(load(event.target.getAttribute("action"), { method: "POST", body }));
    refusal = page.querySelector("main > .note:not(#live-notice)")?.textContent;
  } catch (error) {
    refusal = `That may not have been done: ${error.message}`;
  }
  switching -= 1;
  if (refusal) {
    say(refusal);
    refusedUntil = performance.now() + 3 * EVERY_MS;
  }
}

if (live) {
  setTimeout(refresh, EVERY_MS / 2);
  live.addEventListener("submit", switchInPlace);
  // The second click of a double one would land on the opposite button.
  live.addEventListener("click", (event) => event.detail > 1 && event.target.closest("[data-in-place]") && event.preventDefault());
}

async function follow(tail) {
  const [state, hold] = ["tail-state", "tail-hold"].map((id) => document.getElementById(id));
  let waiting = [];
  hold.hidden = false;
  setInterval(() => {
    if (hold.control.checked || tail.matches(":hover, :focus-within") && tail.children.length || isSelected(tail)) {
      if (waiting.length) state.textContent = "Held still. New lines wait until you move on.";
    } else if (waiting.length) {
      tail.insertAdjacentHTML("afterbegin", waiting.splice(0).reverse().join(""));
      while (tail.children.length > TAIL_LINES) tail.lastElementChild.remove();
      state.textContent = "Listening.";
    }
  }, 250);
  for (;;) {
    try {
      const reply = await fetch(tail.dataset.stream);
      if (reply.status === 401) return location.reload();
      if (!reply.ok) throw new Error(`status ${reply.status}`);
      state.textContent = "Listening.";
      const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = "", part; !(part = await reader.read()).done; ) {
        const lines = (unread + part.value).split("\n");
        unread = lines.pop();
        // Each line is markup that the server has escaped.
        waiting = waiting.concat(lines.map((line) => JSON.parse(line)).filter(Boolean)).slice(-TAIL_LINES);
      }
      throw new Error("the stream has ended");
    } catch (error) {
      state.textContent = `Not listening, and what happens now is missed: ${error.message}`;
      await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
    }
  }
}

const tail = document.querySelector("[data-stream]");
if (tail) follow(tail);
