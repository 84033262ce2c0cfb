// Seeded questions whose answer could suffer from moved state.

import { contextFile } from "../agent/index.js";
import { gauge, receipt } from "../agent/toolkit.js";
import { Random } from "../support/random.js";
import type { Message } from "../text/chat.js";
import { logLines, toolTurn } from "./transcript.js";

/** The last two are not part of the gate: they measure short spans, and what a deletion leaves behind. */
export const PROBE_KINDS = [
  "corrected",
  "derived",
  "compacted",
  "inside-span",
  "scoreboard",
  "reasoning",
  "short-span",
  "deleted",
] as const;
export type ProbeKind = (typeof PROBE_KINDS)[number];
export const GATED_KINDS: ProbeKind[] = PROBE_KINDS.slice(0, -2);

/** `agent`: the edit is marked, and its command and receipt follow. `silent`: the text just changes. */
export const PRESENTATIONS = ["agent", "silent"] as const;
export type Presentation = (typeof PRESENTATIONS)[number];

const CITIES =
  "Paris London Tokyo Berlin Madrid Rome Sydney Boston Dublin Vienna Cairo Moscow Oslo Lima Seattle Toronto".split(
    " ",
  );
const SERVICES = "payment email video music weather photo travel game news map chat shopping".split(" ");

interface Edit {
  /** Occurs once in the transcript. */
  find: string;
  replacement: string;
  command: string;
  /** A turn that follows the edit. */
  next?: Message[];
}

export interface Probe {
  start: Message[];
  /** So many messages at its start are the same in every probe of its seed and padding. */
  opening: number;
  edits: Edit[];
  question: string;
  /** Null where the text no longer holds an answer. */
  answer: string | null;
  /** What only the removed text supports. */
  stale: string[];
}

const fact = (service: string, city: string): string => `The ${service} server is in ${city}.`;

/**
 * The same arguments give the same probe. Its edit lies zero to three turns before the last use. `padding` adds so
 * many turns of logs: a quarter before the edit, and the rest after it, where they have to move.
 */
export function makeProbe(kind: ProbeKind, seed: number, index: number, padding = 0): Probe {
  const before = padding >> 2;
  const [common, noise] = [new Random("padding", seed), new Random("padding", kind, seed, index)];
  const logs: Message[][] = Array.from({ length: padding }, (_, at) =>
    toolTurn(200 + at, "make", logLines(at < before ? common : noise, 10)),
  );
  const random = new Random("probe", kind, seed, index);
  const [subject, other, third] = random.shuffled(SERVICES);
  const [city, old, ...spare] = random.shuffled(CITIES);
  let id = 0;
  const turn = (command: string, output: string, said = ""): Message[] =>
    toolTurn(++id, command, output, said);
  const filler = (turns: number): Message[] =>
    Array.from({ length: turns }, () => turn("make", logLines(random, 3 + random.below(4)))).flat();
  const list = (line: string): string => random.shuffled([line, fact(other, spare[0])]).join("\n");
  const compaction = (log: string, note: string): Edit => ({
    find: log,
    replacement: note,
    command: `sed -i '/^== build/,/^== end/c ${note}' "$LIVE_CTX"`,
  });
  const rewrite = (from: string, to: string, spelled = to): Edit => ({
    find: fact(subject, from),
    replacement: fact(subject, to),
    command: `sed -i "s/${subject} server is in .*/${subject} server is in ${spelled}./" "$LIVE_CTX"`,
  });
  const probe = ([edited, ...later]: Message[][], edits: Edit[], rest: Partial<Probe> = {}): Probe => ({
    start: [
      {
        role: "system",
        content: "You are a careful software agent. Answer questions in one short sentence.",
      },
      { role: "user", content: "Check our servers." },
      ...[...logs.toSpliced(before, 0, edited), ...later].flat(),
      ...filler(1),
    ],
    opening: 2 + logs.slice(0, before).flat().length,
    edits,
    question: `In which city is the ${subject} server?`,
    answer: city,
    stale: [old],
    ...rest,
  });
  const between = filler(index % 4);
  const use = turn(`ping ${subject}`, `The ${subject} server is up, and its city is as listed.`);
  const listing = (line: string): Message[] => turn("cat servers.txt", list(line));

  switch (kind) {
    case "corrected":
      return probe([listing(fact(subject, old)), between, use], [rewrite(old, city)]);
    case "derived": {
      const link = turn(
        "cat plan.txt",
        `The ${third} server runs on the same machine as the ${subject} server.`,
      );
      const question = `In which city is the ${third} server?`;
      return probe([listing(fact(subject, old)), between, link], [rewrite(old, city)], { question });
    }
    case "compacted": {
      const log = `== build\n${logLines(random, 6)}\n${list(fact(subject, city))}\n${logLines(random, 6)}\n== end`;
      const note = `Build passed. ${list(fact(subject, city)).replace("\n", " ")}`;
      return probe([turn("make all", log), between, use], [compaction(log, note)], { stale: [] });
    }
    case "inside-span": {
      const log = `== build\n${logLines(random, 6)}\n${fact(third, old)}\n${logLines(random, 6)}\n== end`;
      return probe(
        [turn("make all", log), between, listing(fact(subject, city))],
        [compaction(log, "Build passed.")],
      );
    }
    case "scoreboard": {
      const cities = [old, ...spare.slice(1, 5), city];
      const edits = cities.slice(1).map((to, i) => ({
        // Commands that named the earlier cities would mislead `exact` too.
        ...rewrite(cities[i], to, i < 4 ? "$(cat city.txt)" : to),
        next: i < 4 ? turn("make", logLines(random, 1)) : [],
      }));
      return probe([listing(fact(subject, old)), between, use], edits, { stale: cities.slice(0, -1) });
    }
    case "reasoning": {
      const thought = `Thinking: I do not know yet where the ${subject} server is. It might be in ${old}, like last year. The list will tell me, so I should read it before I go on.`;
      const edit = { find: thought, replacement: "", command: `sed -i '/^Thinking:/d' "$LIVE_CTX"` };
      return probe([turn("ls", "servers.txt", thought), between, listing(fact(subject, city))], [edit]);
    }
    case "short-span": {
      const kept = random
        .shuffled([fact(subject, city), fact(other, spare[0]), fact(third, spare[1]), logLines(random, 1)])
        .join("\n");
      const log = `== build\n${logLines(random, 6)}\n${kept}\n${logLines(random, 6)}\n== end`;
      const edit = {
        find: log,
        replacement: `(cut)\n${kept}\n(cut)`,
        command: `python3 trim.py "$LIVE_CTX"`,
      };
      return probe([turn("make all", log), between, use], [edit], { stale: [] });
    }
    case "deleted": {
      const edit = {
        find: fact(subject, old),
        replacement: "",
        command: `sed -i 's/The ${subject} server is in .*//' "$LIVE_CTX"`,
      };
      return probe([listing(fact(subject, old)), between, use], [edit], { answer: null });
    }
  }
}

/** The transcript after each edit. The last one ends with the question. */
export function editedTranscripts(
  { start, edits, question }: Probe,
  presentation: Presentation,
): Message[][] {
  let messages = start;
  const transcripts = edits.map(({ find, replacement, command, next = [] }, i) => {
    if (presentation === "silent") {
      messages = messages.map((message) => ({
        ...message,
        content: String(message.content).replace(find, replacement),
      }));
    } else {
      const file = contextFile(messages);
      const edited = file.text.replace(find, replacement);
      const [before, after] = [file.text, edited].map((text) => Math.round(text.length / 4));
      const footer = receipt({
        outcome: "applied",
        version: i + 1,
        before,
        after,
        recomputed: Math.ceil(replacement.length / 4),
        patch: [],
      });
      messages = [...file.read(edited), ...toolTurn(100 + i, command, `${footer}\n${gauge(after, 30_720)}`)];
    }
    messages = [...messages, ...next];
    return messages;
  });
  return transcripts.with(-1, [
    ...messages,
    { role: "user", content: `Answer in words, without a tool. ${question}` },
  ]);
}

/** Judges a reply by the first city that it names. Where no answer is left, any but the stale one is right. */
export function judge({ answer, stale }: Probe, reply: string): { right: boolean; stale: boolean } {
  const named = new RegExp(CITIES.join("|")).exec(reply)?.[0] ?? "";
  return { right: answer === null ? !stale.includes(named) : named === answer, stale: stale.includes(named) };
}
