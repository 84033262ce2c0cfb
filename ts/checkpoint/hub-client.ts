// The Hugging Face hub's file protocol, configured by the same variables as its Python client.
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { type Dispatcher, EnvHttpProxyAgent, interceptors, request } from "undici";
import { ClmError } from "../errors.js";
import { expandHome, readText } from "./files.js";

/** One file of one commit. */
export interface RemoteFile {
  name: string;
  commit: string;
  /** SHA-256 of the content for large files, else its Git object id. */
  etag: string;
  size: number;
}

const MAX_REDIRECTS = 5;

function folderSetting(name: string): string | undefined {
  const value = process.env[name];
  return value ? resolve(expandHome(value)) : undefined;
}

function hubHome(): string {
  return (
    folderSetting("HF_HOME") ??
    join(folderSetting("XDG_CACHE_HOME") ?? join(homedir(), ".cache"), "huggingface")
  );
}

/** The folder that holds every cached repository. */
export function hubCache(): string {
  return folderSetting("HF_HUB_CACHE") ?? folderSetting("HUGGINGFACE_HUB_CACHE") ?? join(hubHome(), "hub");
}

/** Whether the environment forbids any request. */
export function hubOffline(): boolean {
  return /^(1|on|yes|true)$/i.test(process.env.HF_HUB_OFFLINE ?? "");
}

async function hubToken(): Promise<string | undefined> {
  const file = folderSetting("HF_TOKEN_PATH") ?? join(hubHome(), "token");
  return (process.env.HF_TOKEN || (await readText(file).catch(() => null)))?.trim();
}

function timeoutMs(name: string, seconds: number): number {
  const value = Number(process.env[name]);
  return 1000 * (value > 0 ? value : seconds);
}

/** Reads the files of one model repository. Close it to release its connections. */
export class HubClient {
  readonly endpoint = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  readonly #agent = new EnvHttpProxyAgent();
  readonly #token = hubToken();

  constructor(
    readonly id: string,
    readonly signal?: AbortSignal,
  ) {}

  /** A file's identity at `revision`, or null if the repository has no such file. */
  async describe(name: string, revision: string): Promise<RemoteFile | null> {
    let url = this.#url(name, revision);
    for (let hop = 0; hop <= MAX_REDIRECTS; hop++) {
      const { statusCode, headers, body } = await this.#send(url, {
        method: "HEAD",
        headersTimeout: timeoutMs("HF_HUB_ETAG_TIMEOUT", 10),
      });
      await body.dump();
      if (statusCode === 404) return null;
      if (statusCode >= 400) throw this.#refusal(name, statusCode);
      // A redirect to a storage host already describes the file; one within the hub does not.
      const next = statusCode >= 300 ? new URL(String(headers.location), url) : null;
      if (next?.origin === url.origin && !headers["x-linked-size"]) {
        url = next;
        continue;
      }
      const commit = String(headers["x-repo-commit"]);
      const etag = String(headers["x-linked-etag"] ?? headers.etag).replace(/^W\/|"/g, "");
      const size = Number(headers["x-linked-size"] ?? headers["content-length"]);
      // The commit and the tag become file names.
      if (/^[\da-f]{40}$/.test(commit) && /^([\da-f]{40}|[\da-f]{64})$/.test(etag) && size >= 0) {
        return { name, commit, etag, size };
      }
      break;
    }
    throw new Error(`the answer for ${name} lacks a commit, checksum or size`);
  }

  /** A file's content from `offset` on, or from its `start` if the server cannot resume. */
  async read(file: RemoteFile, offset: number): Promise<{ start: number; body: AsyncIterable<Buffer> }> {
    const timeout = timeoutMs("HF_HUB_DOWNLOAD_TIMEOUT", 30);
    const { statusCode, body } = await this.#send(this.#url(file.name, file.commit), {
      method: "GET",
      headers: offset > 0 ? { range: `bytes=${offset}-` } : {},
      headersTimeout: timeout,
      bodyTimeout: timeout,
      // This drops the token when a redirect leaves the hub.
      dispatcher: this.#agent.compose(interceptors.redirect({ maxRedirections: MAX_REDIRECTS })),
    });
    if (statusCode === 200 || statusCode === 206) return { start: statusCode === 206 ? offset : 0, body };
    await body.dump();
    throw this.#refusal(file.name, statusCode);
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  #url(name: string, revision: string): URL {
    return new URL(`${this.endpoint}/${this.id}/resolve/${revision}/${name}`);
  }

  async #send(url: URL, options: Omit<Dispatcher.RequestOptions, "path"> & { dispatcher?: Dispatcher }) {
    const token = await this.#token;
    const headers = {
      ...(options.headers as Record<string, string> | undefined),
      "user-agent": "clm-engine",
      "accept-encoding": "identity",
      ...(token ? { authorization: `Bearer ${token}` } : {}),
    };
    return request(url, { dispatcher: this.#agent, signal: this.signal, ...options, headers });
  }

  #refusal(name: string, status: number): Error {
    if (status !== 401 && status !== 403) return new Error(`HTTP ${status} for ${name}`);
    return new ClmError(
      "MODEL_NOT_FOUND",
      `"${this.id}" is not a folder, and ${this.endpoint} refused it (HTTP ${status}). Check the name. ` +
        "For a private or gated model, accept its terms and set HF_TOKEN.",
    );
  }
}
