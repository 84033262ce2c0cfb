// The page's style and script. The script places a run's text with `textContent` alone.

/** The style sheet. */
export const STYLE = `
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232b; background: #fff; margin: 0; }
main { max-width: 960px; margin: 0 auto; padding: 24px 16px 64px; }
h1 { font-size: 24px; margin: 0 0 12px; }
h2 { font-size: 20px; margin: 40px 0 8px; padding-top: 16px; border-top: 2px solid #d9dde3; }
h3 { font-size: 16px; margin: 24px 0 6px; }
pre { font: 12.5px/1.4 ui-monospace, monospace; margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
svg { max-width: 100%; height: auto; }
rect, .mark-rect path { shape-rendering: crispEdges; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 4px 16px; margin: 0; }
dt, .quiet, .role { color: #59626e; }
dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; max-height: 12em; overflow-y: auto; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: 4px 12px 4px 0; border-bottom: 1px solid #e9ebef; }
summary { cursor: pointer; padding: 4px 8px; }
.changes, .messages { max-height: 70vh; overflow-y: auto; border: 1px solid #d9dde3; border-radius: 6px; }
.change { border-left: 4px solid #2a9d76; border-bottom: 1px solid #e9ebef; }
.change.rollback { border-left-color: #c4392f; }
.change.refused, .change.unchanged { border-left-color: #9aa2ad; }
.change > button { margin: 8px; }
.change pre { padding: 1px 8px; }
.command { background: #f1f3f6; }
.added { background: #e1f5e8; }
.removed { background: #fde8e6; }
.skipped { color: #59626e; font-style: italic; }
.controls { display: flex; gap: 8px; }
.controls input { flex: 1; min-width: 0; }
.message { padding: 6px 10px; border-bottom: 1px solid #e9ebef; border-left: 4px solid #d9dde3; }
.message.assistant { border-left-color: #3b6fb6; }
.message.user, .message.system { border-left-color: #e08a1e; }
.role { font-size: 12px; font-weight: 600; }
.reasoning { color: #59626e; font-style: italic; }
`;

/** Drives each agent's view of the context at any call. */
export const SCRIPT = `
const { messages, agents } = JSON.parse(document.getElementById("data").textContent);

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function card(place) {
  const { role, reasoning, text, calls = [] } = messages[place];
  const box = element("div", "message " + role, "");
  box.append(element("div", "role", role));
  if (reasoning) box.append(element("pre", "reasoning", reasoning));
  if (text) box.append(element("pre", "", text));
  for (const call of calls) box.append(element("pre", "command", "$ " + call));
  return box;
}

document.querySelectorAll("section.agent").forEach((section, index) => {
  const calls = agents[index];
  const slider = section.querySelector("input");
  if (!slider) return;
  function show(number) {
    slider.value = number;
    const { caption, input, outcome } = calls[slider.value - 1];
    const places = input.flatMap(([from, to]) => Array.from({ length: to - from }, (_, at) => from + at));
    const seen = section.querySelector(".input");
    section.querySelector("output").textContent = caption;
    seen.replaceChildren(...places.map(card));
    seen.scrollTop = seen.scrollHeight;
    section.querySelector(".outcome").replaceChildren(...outcome.map(card));
  }
  slider.addEventListener("input", () => show(slider.value));
  section.addEventListener("click", ({ target }) => {
    const { by, call } = target.dataset ?? {};
    if (by) show(Number(slider.value) + Number(by));
    if (call) {
      show(call);
      slider.scrollIntoView();
    }
  });
  show(calls.length);
});
`;
