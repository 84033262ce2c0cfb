import fc from "fast-check";
import { expect, test } from "vitest";
import { assistant, outline, read, system, user } from "./support.js";

/** "S task Reply output": S is the system prompt, and any other word with a capital is the assistant's. */
const messagesOf = (text) =>
  text
    .split(" ")
    .map((word) => (/^S\d?$/.test(word) ? system : /^[A-Z]/.test(word) ? assistant : user)(word));
const request = (text, fields = {}) => ({ stream: true, messages: messagesOf(text), ...fields });
const prompts = (log) => outline(log).map((requests) => requests.map((text) => text.split(" > ")[0]));
const interleaved = (lists) =>
  Array.from({ length: 9 }, (_, turn) => lists.flatMap((list) => list.slice(turn, turn + 1))).flat();

test.each([
  ["share a system prompt", ["S a", "S a A1 go"], ["S b", "S b B1 go"]],
  [
    "share examples",
    ["S q Answer a", "S q Answer a A1 x"],
    ["S q Answer b"],
    ["S q Answer c", "S q Answer c C1 x"],
  ],
  ["open with the same last message", ["S a begin", "S a begin A1 x"], ["S b begin", "S b begin B1 x"]],
  ["have the same task", ["S t", "S t A1 x", "S t A1 - A2 x"], ["S t", "S t B1 x", "S t B1 - B2 x"]],
  ["begin alike", ["S t", "S t Ls x", "S t Ls x A2 y"], ["S t", "S t Ls x", "S t Ls x B2 y"]],
  [
    "slide their windows",
    ["S a", "S a A1 x", "S A1 x A2 x", "S A2 x A3 x"],
    ["S b", "S b B1 x", "S B1 x B2 x"],
  ],
  ["are summarized", ["S a", "S a A1 x", "S a note-a", "S a note-a A3 x"], ["S b", "S b B1 x", "S b note-b"]],
  ["change their system prompts", ["S1 a", "S2 a A1 x"], ["S1 b", "S3 b B1 x"]],
  ["have their tasks edited", ["S fix\na\n9:00", "S fix\na A1 x"], ["S fix\nb\n9:00", "S fix\nb B1 x"]],
  ["are retried", ["S a", "S a", "S a A1 x", "S a A1 x", "S a A1 x A2 y"], ["S b", "S b B1 x"]],
  ["go back a turn", ["S a", "S a A1 x", "S a A1 x A2 y", "S a A1 z"], ["S b", "S b B1 x"]],
  ["began before the log", ["S a A1 x A2 y", "S a A1 x A2 y A3 z"], ["S b B1 x B2 y", "S b B1 x B2 y B3 z"]],
])("conversations that %s are told apart by content", (_, ...lists) => {
  for (const texts of [interleaved(lists), lists.flat()]) {
    const log = read(texts.map((text) => request(text)));
    expect(prompts(log)).toEqual(lists);
    expect(log.separatedBy).toEqual(["content"]);
  }
});

test("any interleaving of edited conversations is undone", () => {
  const step = fc.record({ who: fc.nat(11), edit: fc.constantFrom("none", "mask", "drop"), at: fc.nat() });
  fc.assert(
    fc.property(fc.array(step, { minLength: 1, maxLength: 80, size: "max" }), (steps) => {
      const lists = new Map<number, string[]>();
      const texts = steps.map(({ who, edit, at }, index) => {
        const list = lists.get(who) ?? [];
        const words = list.at(-1)?.split(" ") ?? ["S", "rules", `task${who}`];
        const turn = 3 + 2 * (at % ((words.length - 3) / 2));
        if (turn && edit === "mask") words[turn + 1] = "removed";
        if (turn && edit === "drop") words.splice(turn, 2);
        if (list.length > 0) words.push(`Reply${index}`, `output${at % 3}`);
        lists.set(who, [...list, words.join(" ")]);
        return words.join(" ");
      });
      expect(prompts(read(texts.map((text) => request(text))))).toEqual([...lists.values()]);
    }),
    { seed: 1, numRuns: 40 },
  );
});

const SUMMARIZED = [
  ["S t", "S t A1 x", "S note"],
  ["S t", "S t A1 x", "S note"],
];

test.each([
  ["a field", (text, id) => request(text, { conversation_id: id })],
  ["metadata", (text, id) => request(text, { metadata: { sessionId: id } })],
  ["a header", (text, id) => ({ headers: { "X-Context-Id": id }, body: request(text) })],
  ["Claude Code's user", (text, id) => request(text, { metadata: { user_id: `user_1_session_${id}` } })],
  ["a place that the user names", (text, id) => ({ tags: { run: id }, body: request(text) }), "tags.run"],
])("an id in %s keeps a conversation together, and apart from its like", (_, write, sessionField?) => {
  const records = interleaved(SUMMARIZED.map((list, id) => list.map((text) => write(text, id))));
  const log = read(records, { sessionField });
  expect(prompts(log)).toEqual(SUMMARIZED);
  expect(log.separatedBy).toEqual(["ids"]);
});

test("a field that never changes makes a log one session", () => {
  const texts = ["S one", "S one\ntwo", "S note\nthree"];
  const records = texts.map((text) => request(text, { model: "m" }));
  expect(prompts(read(records, { sessionField: "model" }))).toEqual([texts]);
});

test("a field that no request has is refused", () => {
  expect(() => read([request("S t")], { sessionField: "tags.run" })).toThrow(/no request has tags\.run/);
});

test("a session's subagents and side calls are conversations of their own", () => {
  const lists = [["S t", "S t A1 x"], ["S1 title"], ["S2 b", "S2 b B1 x"], ["S2 c", "S2 c C1 x"]];
  expect(prompts(read(interleaved(lists).map((text) => request(text, { session_id: "s" }))))).toEqual(lists);
});

test("ids that are made up for each request are passed over", () => {
  const texts = ["S t", "S t A1 x"];
  expect(prompts(read(texts.map((text, id) => request(text, { session_id: id }))))).toEqual([texts]);
});

test("lists that end with a reply are one conversation if they grow, and otherwise a transcript each", () => {
  const outlineOf = (...texts) => outline(read(texts.map(messagesOf)));
  const turns = ["t > A1", "t A1 x > A2"];
  expect(outlineOf("t A1", "t A1 x A2")).toEqual([turns]);
  expect(outlineOf("t A1 x A2", "u B1")).toEqual([turns, ["u > B1"]]);
  expect(outlineOf("t A1 x A2", "t B1 y B2")).toEqual([turns, ["t > B1", "t B1 y > B2"]]);
  expect(outlineOf("t A1 x A2", "t B1 x B2 y B3", "t A1 z C2").map(({ length }) => length)).toEqual([
    2, 3, 2,
  ]);
});

test("a subagent that takes a part of the history along is no edit of its parent", () => {
  const request = (text, fields = {}) => ({
    max_tokens: 9,
    messages: text.split(" ").map((word) => (/^[A-Z]/.test(word) ? assistant : user)(word)),
    ...fields,
  });
  const sent = ({ conversations }) =>
    conversations.map((requests) =>
      requests.map(({ messages }) => messages.map(({ content }) => content).join(" ")),
    );
  const parent = ["task", "task A x", "task A x B y", "task A x B y C z"];
  const [one, two] = ["one", "two"].map((name) => [`task x ${name}`, `task x ${name} R${name} out`]);
  const order = [parent[0], parent[1], one[0], two[0], one[1], parent[2], two[1], parent[3]];
  for (const fields of [{}, { session_id: "s" }])
    expect(sent(read(order.map((text) => request(text, fields))))).toEqual([parent, one, two]);

  // Where the parent never goes on, only the thread's id tells.
  const ids = (thread) => ({ headers: { "session-id": "s", "thread-id": thread } });
  const log = [parent.slice(0, 2), one].flatMap((texts, at) =>
    texts.map((text) => request(text, ids(`${at}`))),
  );
  expect(sent(read(log))).toEqual([parent.slice(0, 2), one]);
});
