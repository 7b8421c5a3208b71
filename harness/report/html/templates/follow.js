// Follows a running trial, and fetches a pair as it is opened. The page is mended in place rather than
// replaced, so that whatever the reader has opened, focused or scrolled to stays so.
"use strict";
const main = document.getElementById("main");
const trouble = document.getElementById("trouble");
const loadedAt = new WeakMap(); // The version of the trial at which each pair was fetched.
let version = "";

async function get(address) {
  const reply = await fetch(address).catch(() => {
    throw new Error(`pairtrial view has stopped. Start it again with --port ${location.port}, and this page goes on.`);
  });
  const text = await reply.text();
  if (!reply.ok) throw new Error(text);
  return [text && new DOMParser().parseFromString(text, "text/html"), reply.headers.get("X-Version")];
}

function mend(old, fresh, known) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "hidden" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!fresh.hasAttribute("data-from")) mendChildren(old, fresh, known);
}

// An element with an ID is kept wherever it moves to. The rest are matched in order, by name and class.
function mendChildren(parent, fresh, known) {
  const kindOf = (node) => `${node.nodeName} ${node.getAttribute?.("class")}`;
  const nameless = [...parent.childNodes].filter((node) => !node.id);
  const kept = [...fresh.childNodes].map((node) => {
    const at = node.id ? -1 : nameless.findIndex((old) => kindOf(old) === kindOf(node));
    const old = (node.id ? known.get(node.id) : at >= 0 && nameless.splice(at, 1)[0]) || node.cloneNode();
    mend(old, node, known);
    return old;
  });
  const wanted = new Set(kept);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function inView(element) {
  if (!element.checkVisibility()) return false;
  const box = element.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}

// What the reader may be looking at, the likeliest first. Some of these may be gone after an update.
function landmarks(focused) {
  if (scrollY === 0) return [];
  const belowHeading = (element) => inView(element) && element.getBoundingClientRect().bottom > innerHeight / 5;
  const selectors = [".steps > li", ".agent-log[open]", ".pair[open]", "h2", ".pair", "section, header"];
  const found = selectors.map((selector) => [...main.querySelectorAll(selector)].find(belowHeading));
  return [focused && inView(focused) && focused, ...found].filter(Boolean);
}

// Opens whatever an element has been moved into.
function reveal(element) {
  for (let part = element; part.parentElement; part = part.parentElement) {
    if (part.parentElement.matches("details") && !part.matches("summary")) part.parentElement.open = true;
  }
}

function scrollToKeep(mark, top) {
  const wanted = scrollY + mark.getBoundingClientRect().top - top;
  const tooShort = wanted + innerHeight > main.offsetHeight + 1; // The mark may now be near the page's end.
  document.body.style.minHeight = tooShort ? `${wanted + innerHeight}px` : "";
  scrollTo(scrollX, wanted);
}

function update(element, fresh) {
  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  const nearFocus = [focused?.closest(".pair"), ...(focused?.closest(".group")?.querySelectorAll(".pair") ?? [])];
  const marks = landmarks(focused).map((mark) => [mark, mark.getBoundingClientRect().top]);
  const reading = [...main.querySelectorAll(".group[open] > .pair")].filter((pair) => pair.open || inView(pair));

  mendChildren(element, fresh, new Map([...element.querySelectorAll("[id]")].map((one) => [one.id, one])));
  filterPairs();

  const [mark, top] = marks.find(([one]) => one.isConnected && !one.closest("[hidden]")) ?? [];
  // If what had the focus is gone, such as a group that has emptied, the nearest pair takes it.
  const toFocus = focused?.isConnected ? focused : nearFocus.find((pair) => pair?.isConnected)?.firstElementChild;
  for (const one of [...reading, mark, toFocus]) if (one?.isConnected) reveal(one);
  if (toFocus && toFocus !== document.activeElement) toFocus.focus({ preventScroll: true });
  if (mark) scrollToKeep(mark, top);
}

async function load(pair) {
  const asked = version;
  const runs = pair.querySelector("[data-from]");
  const [page] = await get(runs.dataset.from);
  update(runs, page.body);
  loadedAt.set(pair, asked);
}

function complain(error) {
  trouble.textContent = error.message;
}

async function follow() {
  const began = performance.now();
  try {
    if (!document.hidden) {
      const [page, latest] = await get(`./?since=${version}`);
      if (page) {
        update(main, page.getElementById("main"));
        document.title = page.title;
        version = latest;
      }
      const stale = [...main.querySelectorAll(".pair[open]")].filter((pair) => loadedAt.get(pair) !== version);
      await Promise.all(stale.map(load));
      trouble.textContent = "";
    }
  } catch (error) {
    complain(error);
  }
  // A large trial is asked less often, so that watching it does not slow it.
  setTimeout(follow, Math.max(1500, 4 * (performance.now() - began)));
}

main.addEventListener("toggle", ({ target }) => {
  if (target.matches(".pair[open]")) load(target).catch(complain);
}, true);
setTimeout(follow, 1500);
