import { join } from "node:path";
import { expect, test } from "vitest";
import { readRecord, toAtif } from "../../../ts/agent/index.js";
import { readWorkload } from "../../../ts/bench/workload-file.js";
import { writeContext } from "../../agent/script.js";
import { play, printTokens } from "../../agent/support.js";
import { assistant, file, folder, lines, outline, read, system, user } from "./support.js";

const record = (uuid, parentUuid, fields) => ({ sessionId: "s", uuid, parentUuid, ...fields });
const heard = (uuid, parent, content: unknown = uuid, fields = {}) =>
  record(uuid, parent, { type: "user", message: user(content), ...fields });
const said = (uuid, parent, id = uuid, block: object = { type: "text", text: uuid }, fields = {}) =>
  record(uuid, parent, { type: "assistant", message: { id, ...assistant([block]) }, ...fields });
const call = (id) => ({ type: "tool_use", id, name: "Bash", input: {} });
const result = (id) => [{ type: "tool_result", tool_use_id: id, content: `${id}-out` }];

test("Claude Code: a reply's records are one message, and parallel results all follow it", () => {
  const log = read([
    { type: "file-history-snapshot", messageId: "task", snapshot: {} },
    heard("task", null),
    said("1", "task", "m", { type: "thinking", thinking: "Hm", signature: "x" }),
    said("2", "1", "m", call("a")),
    heard("3", "2", result("a")),
    said("4", "2", "m", call("b")),
    heard("5", "4", result("b")),
    record("6", "3", { type: "attachment", attachment: {} }),
    said("Error", "6", "e", undefined, { isApiErrorMessage: true }),
    said("Done", "Error"),
    said("Done", "Error"),
  ]);
  expect(outline(log)).toEqual([["task > Hm+<a>+<b>", "task Hm+<a>+<b> a-out b-out > Done"]]);
  expect(log.leftOut.map(({ what }) => what)).toEqual(["attachment"]);
});

test("Claude Code: side chains are conversations, and a rewind is an edit", () => {
  const side = { isSidechain: true };
  const log = read([
    heard("task", null),
    said("A", "task"),
    heard("x", null, "x", side),
    heard("y", null, "y", side),
    said("X", "x", "X", undefined, side),
    said("Y", "y", "Y", undefined, side),
    heard("first", "A"),
    said("B", "first"),
    heard("again", "A"),
    said("C", "again"),
    heard("more", "never written"),
    said("D", "more"),
  ]);
  expect(outline(log)).toEqual([
    ["task > A", "task A first > B", "task A again > C", "task A again C more > D"],
    ["x > X"],
    ["y > Y"],
  ]);
});

test.each([
  [undefined, "summary next > C"],
  [{ headUuid: "kept", tailUuid: "B", anchorUuid: "summary" }, "summary kept B next > C"],
])("Claude Code: a compaction leaves its summary and what it preserves", (preservedSegment, last) => {
  const boundary = { type: "system", subtype: "compact_boundary", compactMetadata: { preservedSegment } };
  const log = read([
    ...[heard("task", null), said("A", "task"), heard("kept", "A"), said("B", "kept")],
    record("boundary", null, { ...boundary, logicalParentUuid: "B" }),
    heard("summary", "boundary", "summary", { isCompactSummary: true }),
    ...[heard("next", "summary"), said("C", "next")],
  ]);
  expect(outline(log)).toEqual([["task > A", "task A kept > B", last]]);
});

test.each([
  ["the parent first", ["a", "b"], true],
  ["the fork first", ["b", "a"], true],
  ["an older version", ["a", "b"], false],
])("Claude Code: a fork's copied replies are asked for once, with %s", (_, [first, second], isNew) => {
  const request = (id) =>
    isNew ? [{ type: "api-request", sessionId: "s", id, shapeHash: "h", tail: [] }] : [];
  const shape = { type: "api-request-shape", sessionId: "s", shapeHash: "h", shape: { system: "S" } };
  const reply = (uuid, parent) => said(uuid, parent, uuid, undefined, isNew && { requestRef: `for ${uuid}` });
  const [task, answer] = [heard("task", null), reply("A", "task")];
  const parent = [
    shape,
    task,
    ...request("for A"),
    answer,
    heard("x", "A"),
    ...request("for B"),
    reply("B", "x"),
  ];
  const fork = [task, answer, shape, heard("y", "A"), ...request("for C"), reply("C", "y")];
  file(lines(parent), `${first}${isNew}/${first}.jsonl`);
  file(lines(fork.map((each) => ({ ...each, sessionId: "fork" }))), `${first}${isNew}/${second}.jsonl`);
  const log = readWorkload(join(folder, `${first}${isNew}`));
  const expected = [["task > A", "task A x > B"], ["task A y > C"]];
  expect(outline(log).sort()).toEqual(
    expected.map((each) => each.map((text) => (isNew ? `S ${text}` : text))),
  );
  expect(log.leftOut).toEqual([]);
});

test("Claude Code: recorded tools and the text of attachments count, also in a session that began without", () => {
  const shape = {
    system: [{ type: "text", text: "S" }],
    tools: [{ name: "Bash", input_schema: { type: "object" } }],
  };
  const log = read([
    { type: "queue-operation", sessionId: "s", content: "task" },
    ...[heard("task", null), said("A", "task"), heard("x", "A")],
    record("1", "x", { type: "attachment", rendered: [{ content: "reminder" }] }),
    record("2", "1", { type: "attachment" }),
    { type: "api-request-shape", sessionId: "s", shapeHash: "h", shape },
    { type: "api-request", sessionId: "s", id: "r", shapeHash: "h" },
    said("B", "2", "B", undefined, { requestRef: "r" }),
  ]);
  expect(outline(log)).toEqual([["S task > A", "S task A x reminder > B"]]);
  expect(log.conversations[0].map(({ tools }) => tools[0].function.name)).toEqual(["Bash", "Bash"]);
  expect(log.leftOut).toEqual([]);
});

const meta = (id, fields = {}) => ({ type: "session_meta", payload: { id, ...fields } });
const item = (payload) => ({ type: "response_item", payload });

test("Codex: a fork that names its history begins with it, and a repeated header loses none", () => {
  const numbered = (from, ...all) => all.map((each, at) => ({ ...each, ordinal: from + at }));
  const parent = numbered(
    0,
    meta("p"),
    item(user("task")),
    item(assistant("A")),
    meta("p"),
    item(user("x")),
    item(assistant("B")),
  );
  const base = { forked_from_id: "p", history_base: { thread_id: "p", end_ordinal_exclusive: 3 } };
  const fork = numbered(
    3,
    meta("f", base),
    { type: "world_state", payload: {} },
    item(user("y")),
    item(assistant("C")),
  );
  const log = read([...parent, ...fork]);
  expect(outline(log)).toEqual([["task > A", "task A x > B"], ["task A y > C"]]);
  expect(log.leftOut).toEqual([]);
  expect(read(fork).leftOut[0].what).toContain("a fork's history");
});

test.each([
  ["a turn that is younger than the fork", "00000003-0000-7000", 0],
  ["a pause", "1", 5000],
])("Codex: a fork's copy is history and no request, up to %s", (_, turn_id, pause) => {
  const stamped = (time, ...all) => all.map((each) => ({ ...each, timestamp: new Date(time).toISOString() }));
  const turn = (turn_id) => ({ type: "turn_context", payload: { turn_id } });
  const log = read([
    ...stamped(
      0,
      meta("00000002-0000-7000", { forked_from_id: "p" }),
      meta("p", { forked_from_id: "g" }),
      meta("g"),
    ),
    ...stamped(40, turn("00000001-0000-7000"), item(user("task")), item(assistant("A"))),
    ...stamped(50 + pause, turn(turn_id), item(user("y")), item(assistant("B"))),
  ]);
  expect(outline(log)).toEqual([["task A y > B"]]);
});

test("a folder's packed logs are named", () => {
  file("", "packed/old.jsonl.zst");
  expect(() => readWorkload(join(folder, "packed"))).toThrow(/old.jsonl.zst.*Unpack/);
  file(lines([{ messages: [user("task")] }]), "packed/new.jsonl");
  expect(readWorkload(join(folder, "packed")).leftOut).toMatchObject([{ what: "a packed file", records: 1 }]);
});

test("Codex: compactions of both kinds, and a rollback", () => {
  const items = (...all) => all.map((payload) => ({ type: "response_item", payload }));
  const log = read([
    { type: "session_meta", payload: { id: "s", instructions: "S" } },
    ...items(user("task"), { type: "ghost_snapshot" }, assistant("A"), assistant("A2")),
    { type: "compacted", payload: { message: "old" } },
    ...items(assistant("B")),
    {
      type: "compacted",
      payload: { message: "", replacement_history: [user("new"), { type: "compaction" }] },
    },
    ...items(assistant("C"), user("wrong"), assistant("D")),
    { type: "event_msg", payload: { type: "thread_rolled_back", num_turns: 1 } },
    ...items(user("right"), assistant("E")),
  ]);
  expect(outline(log)).toEqual([
    ["S task > A", "S task old > B", "S new > C", "S new C wrong > D", "S new C right > E"],
  ]);
  expect(log.leftOut.map(({ what }) => what)).toEqual(["compaction"]);
});

test("pi: branches, their summaries, a compaction and a reply that failed", () => {
  const entry = (id, parentId, fields = {}) => ({
    type: "message",
    id,
    parentId,
    message: { ...(/^[A-Z]/.test(id) ? assistant : user)([{ type: "text", text: id }]), ...fields },
  });
  const log = read([
    { type: "session", version: 3, id: "s" },
    ...[entry("task", null), entry("A", "task"), entry("x", "A"), entry("B", "x")],
    { type: "branch_summary", id: "1", parentId: "A", summary: "tried" },
    { type: "model_change", id: "2", parentId: "1" },
    ...[entry("y", "2"), entry("Lost", "y", { stopReason: "error" }), entry("C", "Lost")],
    { type: "compaction", id: "3", parentId: "C", summary: "summary", firstKeptEntryId: "2" },
    ...[entry("z", "3"), entry("D", "z")],
  ]);
  expect(outline(log)).toEqual([["task > A", "task A x > B", "task A tried y > C", "summary y C z > D"]]);
});

const piEntries = (...all) =>
  all.map((each, at) => ({
    ...(each.role ? { type: "message", message: each } : each),
    ...{ id: `${at}`, parentId: at > 0 ? `${at - 1}` : null, timestamp: new Date(1000 * at).toISOString() },
  }));

test("pi: edits of the context, and system messages that change the prompt and its tools", () => {
  const edit = (targetId, replacement) => ({ type: "context_edit", targetId, replacement });
  const tool = (name) => ({ name, description: name, parameters: { type: "object" } });
  const log = read([
    { type: "session", version: 3, id: "s" },
    ...piEntries(
      { ...system(""), sections: { a: "S", b: "T" }, toolsAdded: [tool("read"), tool("write")] },
      ...[
        user("task"),
        assistant("A"),
        { role: "toolResult", toolCallId: "c", content: "long" },
        assistant("B"),
      ],
      ...[edit("3", { content: "short" }), edit("2", null), user("x"), assistant("C")],
      { ...system(""), sections: { b: null }, toolsRemoved: [{ name: "write" }] },
      ...[user("y"), assistant("D")],
      { type: "compaction", summary: "summary", firstKeptEntryId: "3", systemMessage: system("U") },
      assistant("E"),
      { type: "compaction", summary: "again", retainedTail: [user("z")] },
      assistant("F"),
    ),
  ]);
  expect(outline(log)[0]).toEqual([
    "S\n\nT task > A",
    "S\n\nT task A long > B",
    "S\n\nT task short B x > C",
    "S task short B x C y > D",
    "U summary short B x C y D > E",
    "U again z > F",
  ]);
  expect(log.conversations[0].map(({ tools = [] }) => tools.length)).toEqual([2, 2, 2, 1, 0, 0]);
  expect(log.conversations[0][2].messages[2]).toMatchObject({ role: "tool", tool_call_id: "c" });
});

test("pi: a fork's copied replies are history, and no requests", () => {
  const header = {
    type: "session",
    id: "f",
    parentSession: "p.jsonl",
    timestamp: new Date(1500).toISOString(),
  };
  const entries = piEntries(user("task"), assistant("A"), user("y"), assistant("B"));
  expect(outline(read([header, ...entries]))).toEqual([["task A y > B"]]);
});

test("SWE-agent: the queries show what was sent, and a demonstration is no request", () => {
  const demo = [user("q"), assistant("Demo")].map((message) => ({ ...message, is_demo: true }));
  const history = [...demo, user("task"), assistant("A"), user("long"), assistant("B")];
  const trajectory = [{ query: history.slice(0, 3) }, { query: [...history.slice(0, 4), user("cut")] }];
  expect(outline(read([{ history, trajectory }]))).toEqual([["q Demo task > A", "q Demo task A cut > B"]]);
});

test("pi: version 1 has no ids, and counts its entries", () => {
  const entries = (...messages) => messages.map((message) => ({ type: "message", message }));
  const log = read([
    { type: "session", id: "s" },
    ...entries(user("task"), assistant("A"), user("x"), assistant("B")),
    { type: "compaction", summary: "summary", firstKeptEntryIndex: 3 },
    ...entries(user("y"), assistant("C")),
  ]);
  expect(outline(log)[0][2]).toBe("summary x B y > C");
});

test("ATIF: a replaced context, copied steps and a subagent", () => {
  const step = ({ role, content }, fields = {}) => ({
    source: role === "assistant" ? "agent" : role,
    message: content,
    ...fields,
  });
  const trajectory = (steps) => ({ schema_version: "ATIF-v1.7", agent: { name: "other" }, steps });
  const main = trajectory([
    ...[system("S"), user("task"), assistant("A")].map((message) => step(message)),
    step(system("Compacted."), {
      extra: { context_management: { boundary: "replace" } },
      observation: { results: [{ content: "summary" }] },
    }),
    step(assistant("A"), { is_copied_context: true }),
    ...[step(user("x")), step(assistant("B"))],
  ]);
  const log = read([
    { ...main, subagent_trajectories: [trajectory([step(user("y")), step(assistant("Y"))])] },
  ]);
  expect(outline(log)).toEqual([["S task > A", "S summary A x > B"], ["y > Y"]]);
});

test("our own ATIF gives the requests that the agent made, through an edit, an undo and a rollback", async () => {
  const out = join(folder, "run");
  const undo = `echo '[[CTX_UNDO 1]]' > "$LIVE_CTX"`;
  const moves = ["echo a", [writeContext("note"), "echo b"], assistant(""), undo, printTokens(4000)];
  const { requests } = await play(moves as never, { out, budget: 4096 });
  const sent = ({ conversations }) =>
    outline({ conversations: [conversations[0].map(({ messages }) => ({ messages }))] });
  const exported = read(toAtif(readRecord(out)));
  expect(sent(exported)).toEqual(sent({ conversations: [requests] }));
  expect(outline(exported)).toEqual(outline(readWorkload(out)));
  expect(exported.conversations[0][0].tools).toEqual(requests[0].tools);
});
