// Follows a running trial, and fetches a pair as it is opened. The page is mended in place rather than
// replaced, so that whatever the reader has opened, focused or scrolled to stays so.
"use strict";
const main = document.getElementById("main");
const trouble = document.getElementById("trouble");

async function get(address) {
  const reply = await fetch(address).catch(() => {
    throw new Error("pairtrial view has stopped, so this page no longer follows the trial.");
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
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (!fresh.hasAttribute("data-from")) mendChildren(old, fresh, known);
}

// An element with an ID is kept wherever it moves to. The rest are matched in order.
function mendChildren(parent, fresh, known) {
  const nameless = [...parent.childNodes].filter((node) => !node.id);
  const kept = [...fresh.childNodes].map((node) => {
    const at = node.id ? -1 : nameless.findIndex((old) => old.nodeName === node.nodeName);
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

// What the reader is looking at: an open pair if one is in view, or else the first thing that is.
function landmark() {
  const inView = (element) => {
    const box = element.getBoundingClientRect();
    return element.checkVisibility() && box.bottom > 0 && box.top < innerHeight;
  };
  const find = (selector) => [...main.querySelectorAll(selector)].find(inView);
  if (scrollY === 0) return null;
  return find(".agent-log[open]") || find(".pair[open]") || find("h2, .pair");
}

function update(element, fresh) {
  const [focused, mark] = [document.activeElement, landmark()];
  const top = mark?.getBoundingClientRect().top;
  const reading = [...main.querySelectorAll(".group[open] > .pair[open]")];
  mendChildren(element, fresh, new Map([...element.querySelectorAll("[id]")].map((one) => [one.id, one])));
  for (const pair of reading) if (pair.isConnected) pair.parentElement.open = true;
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (mark?.isConnected && mark.checkVisibility()) scrollBy(0, mark.getBoundingClientRect().top - top);
}

async function load(pair) {
  const runs = pair.querySelector("[data-from]");
  const [page] = await get(runs.dataset.from);
  update(runs, page.body);
}

function complain(error) {
  trouble.textContent = error.message;
}

async function follow(since) {
  const began = performance.now();
  try {
    if (!document.hidden) {
      const [page, version] = await get(`./?since=${since}`);
      if (page) {
        update(main, page.getElementById("main"));
        await Promise.all([...main.querySelectorAll(".pair[open]")].map(load));
        since = version;
      }
      trouble.textContent = "";
    }
  } catch (error) {
    complain(error);
  }
  // A large trial is asked less often, so that watching it does not slow it.
  setTimeout(follow, Math.max(1500, 4 * (performance.now() - began)), since);
}

main.addEventListener("toggle", ({ target }) => {
  if (target.matches(".pair[open]")) load(target).catch(complain);
}, true);
setTimeout(follow, 1500, "");
