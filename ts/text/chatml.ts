// The tokenizer and chat templates of models that bring none: those with random weights.
import { BYTE_CHARACTERS } from "./byte-alphabet.js";

const CONTROL_TOKENS = [
  "<|endoftext|>",
  "<|im_start|>",
  "<|im_end|>",
  "<think>",
  "</think>",
  "<tool_call>",
  "</tool_call>",
  "<tool_response>",
  "</tool_response>",
];

/** A tokenizer.json whose ids are the 256 bytes, then one token for each merge, then ChatML's controls. */
export function chatMlTokenizer(merges: [string, string][] = []) {
  const tokens = [...BYTE_CHARACTERS, ...merges.map((pair) => pair.join(""))];
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
  return {
    version: "1.0",
    added_tokens: CONTROL_TOKENS.map((content, index) => ({
      id: tokens.length + index,
      content,
      special: content.startsWith("<|"),
      normalized: false,
      single_word: false,
      lstrip: false,
      rstrip: false,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), merges },
  };
}

/** What sets the two templates apart, as pieces of Jinja. */
const DIALECTS = {
  // As Qwen3.5: trimmed content, parameter tags, a think block on every reply since the last user message.
  hybrid: {
    content: "message.content | trim",
    reasoning: "(message.reasoning_content or '') | trim",
    keepsBlock: "true",
    strict: "true",
    example: String.raw`<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>`,
    beforeCalls: String.raw`\n\n`,
    call: String.raw`
      {{- '<function=' + call.function.name + '>\n' }}
      {%- for key, value in call.function.arguments | items %}
        {{- '<parameter=' + key + '>\n' }}
        {{- value | tojson if value is mapping or (value is sequence and value is not string) else value | string }}
        {{- '\n</parameter>\n' }}
      {%- endfor %}
      {{- '</function>' }}`,
    thinkingOn: String.raw`<think>\n`,
  },
  // As Qwen3: JSON calls, no empty think blocks in the history, and the model opens its own.
  dense: {
    content: "message.content",
    reasoning: String.raw`(message.reasoning_content or '').strip('\n')`,
    keepsBlock: "(reasoning or loop.last)",
    strict: "false",
    example: `{"name": NAME, "arguments": OBJECT}`,
    beforeCalls: String.raw`\n`,
    call: `
      {{- '{"name": "' + call.function.name + '", "arguments": ' + (call.function.arguments | tojson) + '}' }}`,
    thinkingOn: "",
  },
};

/** A ChatML template with tools and reasoning that treats the history as Qwen's of that kind does. */
export function chatMlTemplate(kind: keyof typeof DIALECTS): string {
  const dialect = DIALECTS[kind];
  return String.raw`{%- set last = namespace(user=-1) %}
{%- for message in messages %}
  {%- if message.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}
{%- endfor %}
{%- if ${dialect.strict} and last.user < 0 %}{{ raise_exception('A user message is needed.') }}{% endif %}
{%- if tools %}
  {{- '<|im_start|>system\nTools:\n' }}
  {%- for tool in tools %}{{ (tool | tojson) + '\n' }}{% endfor %}
  {{- 'To use one, write:\n<tool_call>\n${dialect.example}\n</tool_call>' }}
  {{- '\n\n' if messages[0].role == 'system' else '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
  {%- set content = ${dialect.content} %}
  {%- if message.role == 'assistant' %}
    {%- set reasoning = ${dialect.reasoning} %}
    {{- '<|im_start|>assistant\n' }}
    {%- if loop.index0 > last.user and ${dialect.keepsBlock} %}
      {{- '<think>\n' + reasoning + '\n</think>\n\n' }}
    {%- endif %}
    {{- content }}
    {%- for call in message.tool_calls or [] %}
      {%- if not loop.first %}{{ '\n' }}{% elif content %}{{ '${dialect.beforeCalls}' }}{% endif %}
      {{- '<tool_call>\n' }}${dialect.call}
      {{- '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- elif message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}{{ '<|im_start|>user' }}{% endif %}
    {{- '\n<tool_response>\n' + content + '\n</tool_response>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{ '<|im_end|>\n' }}{% endif %}
  {%- elif message.role == 'system' and loop.first and tools %}
    {{- content + '<|im_end|>\n' }}
  {%- elif message.role == 'system' and not loop.first and ${dialect.strict} %}
    {{- raise_exception('Only the first message may be a system message.') }}
  {%- else %}
    {{- '<|im_start|>' + message.role + '\n' + content + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {{- '<think>\n\n</think>\n\n' if enable_thinking is false else '${dialect.thinkingOn}' }}
{%- endif %}`;
}
