import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { contextFile } from "../../agent/index.js";
import { formatTable } from "../../support/format.js";
import { temporaryFolder } from "../../support/writing.js";
import type { Message, Usage } from "../../text/chat.js";
import { type EngineFlags, openEngine } from "../options/engine.js";
import { EDITS, QUESTION, TRANSCRIPT } from "./transcript.js";

const POLICIES = ["exact", "suffix"] as const;

interface Stage {
  purpose: string;
  command: string | null;
  replies: { reuse: string; answer: string; usage: Usage }[];
}

/** The transcript before any edit and after each, every one made by a shell on a real file. */
function editedTranscripts(): Message[][] {
  const file = contextFile(TRANSCRIPT);
  const folder = temporaryFolder("clm-demo-");
  const path = join(folder, "context.txt");
  try {
    writeFileSync(path, file.text);
    return [
      file.read(file.text),
      ...EDITS.map(({ command }) => {
        execFileSync("sh", ["-c", command], { env: { ...process.env, LIVE_CTX: path } });
        return file.read(readFileSync(path, "utf8"));
      }),
    ];
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

function formatStage({ purpose, command, replies }: Stage): string {
  const table = formatTable([
    ["reuse", "prompt", "reused", "moved", "computed", "first token"],
    ...replies.map(({ reuse, usage }) => [
      reuse,
      usage.promptTokens,
      usage.prefixTokens,
      usage.movedTokens,
      usage.computedTokens,
      `${usage.firstTokenMs.toFixed(0)} ms`,
    ]),
  ]);
  const answers = replies.map(({ reuse, answer }) => `${reuse.padEnd(6)}  ${JSON.stringify(answer)}`);
  const body = [...(command ? [`$ ${command}`] : []), "", table, "", ...answers].join("\n");
  return `\n${purpose}\n${body.replace(/^(?=.)/gm, "  ")}`;
}

export async function runDemo(flags: EngineFlags & { json?: boolean }): Promise<void> {
  const say = flags.json ? () => {} : console.log;
  await using engine = await openEngine(flags);
  const { model, deviceName } = engine.info;
  say(`${model} on ${deviceName}`);
  say("The transcript is made up and the edits are scripted. The answers and timings are the model's own.");
  say(`Each time it is asked: ${QUESTION}`);

  const contexts = POLICIES.map((reuse) => engine.createContext({ reuse }));
  const stages: Stage[] = [];
  for (const [index, transcript] of editedTranscripts().entries()) {
    const stage: Stage = {
      ...(EDITS[index - 1] ?? { purpose: "Before any edit", command: null }),
      replies: [],
    };
    const messages: Message[] = [...transcript, { role: "user", content: QUESTION }];
    for (const [i, context] of contexts.entries()) {
      const { message, usage } = await context.chat({
        messages,
        maxTokens: 24,
        temperature: 0,
        thinking: false,
      });
      stage.replies.push({ reuse: POLICIES[i], answer: message.content, usage });
    }
    stages.push(stage);
    say(formatStage(stage));
  }
  say("\n`exact` recomputes all that follows an edit. `suffix` moves it, and so is an approximation.");
  if (flags.json)
    console.log(JSON.stringify({ model, device: deviceName, question: QUESTION, stages }, null, 2));
}
