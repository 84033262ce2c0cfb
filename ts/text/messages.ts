// Turns OpenAI's messages and tools into what one template can render, with the caller's text guarded.
import { type ChatPrompt, type Message, type Tool, type ToolCall, textOf } from "./chat.js";
import { adapted, resultsInOrder } from "./history.js";
import { guardJson, parseArguments } from "./json.js";
import type { Guard } from "./marks.js";
import { dumps, lstrip, strip } from "./python.js";
import { TAGS } from "./tags.js";
import type { ChatTemplate, TemplateInput, TemplateMessage } from "./template.js";

/** A message's text and reasoning. Some clients leave the reasoning in a block at the start of the text. */
function partsOf(message: Message, template: ChatTemplate): { content: string; reasoning?: string | null } {
  const content = textOf(message);
  const inline = template.reasons && message.role === "assistant" && message.reasoning_content == null;
  const end = inline && content.startsWith(TAGS.think) ? content.indexOf(TAGS.thinkEnd) : -1;
  if (end < 0) return { content, reasoning: message.reasoning_content };
  return {
    content: lstrip(content.slice(end + TAGS.thinkEnd.length), "\n"),
    reasoning: strip(content.slice(TAGS.think.length, end), "\n"),
  };
}

/** A call as the model is told to write it, for a template that writes none. The arguments stay as they were written. */
function callText({ function: { name, arguments: text } }: ToolCall, guard: Guard): string {
  return `${TAGS.call}\n{"name": ${dumps(guard(name))}, "arguments": ${guard(text.trim() || "{}")}}\n${TAGS.callEnd}`;
}

function convert(message: Message, template: ChatTemplate, guard: Guard): TemplateMessage {
  const { content, reasoning } = partsOf(message, template);
  const role = message.role === "developer" ? "system" : message.role;
  // Templates ask whether a field is present, so none may be present and empty.
  const result: TemplateMessage = { role, content: template.guardSwitches(guard(content)) };
  if (reasoning != null) result.reasoning_content = guard(reasoning);
  if (message.name) result.name = guard(message.name);
  if (message.tool_call_id) result.tool_call_id = guard(message.tool_call_id);
  if (!message.tool_calls?.length) return result;
  if (template.callForm === null) {
    const calls = message.tool_calls.map((call) => callText(call, guard)).join("\n");
    result.content += (content ? template.callSeparator : "") + calls;
  } else {
    result.tool_calls = message.tool_calls.map(({ id, function: { name, arguments: text } }) => ({
      id: guard(id),
      type: "function",
      function: { name: guard(name), arguments: parseArguments(text, guard) },
    }));
  }
  return result;
}

function toolInstructions(tools: unknown[]): string {
  return [
    "You can use these tools:",
    ...tools.map((tool) => dumps(tool)),
    "",
    "To use one, write a call in this form and stop. Its result comes in the next message.",
    TAGS.call,
    '{"name": "tool name", "arguments": {"parameter": "value"}}',
    TAGS.callEnd,
  ].join("\n");
}

/** For templates without tools: each run of results becomes one user message. */
function resultsAsText(messages: TemplateMessage[]): TemplateMessage[] {
  const merged: TemplateMessage[] = [];
  for (const [index, message] of messages.entries()) {
    const content = `${TAGS.result}\n${message.content}\n${TAGS.resultEnd}`;
    if (message.role !== "tool") merged.push(message);
    else if (messages[index - 1]?.role === "tool") merged[merged.length - 1].content += `\n${content}`;
    else merged.push({ role: "user", content });
  }
  return merged;
}

/** For templates without names: who speaks is written before the text. One assistant needs no telling apart. */
function namesAsText(messages: TemplateMessage[]): TemplateMessage[] {
  const assistants = new Set(messages.map(({ role, name }) => (role === "assistant" ? name : undefined)));
  assistants.delete(undefined);
  return messages.map((message) => {
    const { role, name, content } = message;
    const matters = name && role !== "tool" && (role !== "assistant" || assistants.size > 1);
    return matters ? { ...message, content: `${name}: ${content}` } : message;
  });
}

/** The messages, with the response format after the leading system text. A model that is not told fills it poorly. */
function withFormat({ messages, responseFormat: format }: ChatPrompt): Message[] {
  if (!format || format.type === "text") return messages;
  const { schema, description } = format.type === "json_schema" ? format.json_schema : {};
  const rule = schema
    ? `Answer with JSON that fits this schema:\n${dumps(schema)}`
    : "Answer with a JSON object.";
  const content = description ? `${rule}\nIts purpose: ${description}` : rule;
  const found = messages.findIndex(({ role }) => role !== "system" && role !== "developer");
  return messages.toSpliced(found < 0 ? messages.length : found, 0, { role: "system", content });
}

/** `strict` binds the draws and tells the model nothing, so a prompt and its cache are the same without it. */
function asShown(tool: Tool): Tool {
  const { strict, ...shown } = tool.function;
  return { ...tool, function: shown };
}

/** The `messages` and `tools` that `template` is given for `prompt`. */
export function templateInput(prompt: ChatPrompt, template: ChatTemplate, guard: Guard): TemplateInput {
  const converted = resultsInOrder(withFormat(prompt)).map((message) => convert(message, template, guard));
  const messages = template.takes.names ? converted : namesAsText(converted);
  const tools = prompt.tools?.length
    ? prompt.tools.map((tool) => guardJson(asShown(tool), guard))
    : undefined;
  const { takes } = template;
  const history = takes.results ? messages : resultsAsText(messages);
  const plain = adapted(history, takes, Boolean(tools) && takes.tools);
  if (!tools || template.listsTools(plain[0])) return { messages: plain, tools };
  return { messages: adapted(history, takes, toolInstructions(tools)) };
}
