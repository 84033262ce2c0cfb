import { randomUUID } from "node:crypto";
import type { Completer } from "../../ts/bench/model.js";
import type { EngineInfo } from "../../ts/engine/types.js";

/** The server at `url`, for the model benchmark. Its contexts last as long as it does. */
export function httpCompleter(url: string, info: EngineInfo): Completer {
  return {
    info,
    createContext() {
      const headers = { "content-type": "application/json", "x-context-id": randomUUID() };
      return {
        async complete({ prompt, maxTokens, temperature, ignoreEos }) {
          const ids = Array.from(prompt as Int32Array);
          const body = JSON.stringify({
            prompt: ids,
            max_tokens: maxTokens,
            temperature,
            ignore_eos: ignoreEos,
          });
          const response = await fetch(`${url}/v1/completions`, { method: "POST", headers, body });
          const text = await response.text();
          if (!response.ok || JSON.parse(text).usage.completion_tokens !== maxTokens)
            throw new Error(`The server answered ${response.status}: ${text.slice(0, 300)}`);
        },
        close: async () => {},
      };
    },
  };
}
