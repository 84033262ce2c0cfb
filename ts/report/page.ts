import { createHash } from "node:crypto";
import { STYLE } from "./assets.js";
import { Html, html } from "./html.js";

/** A self-contained page. Even markup that slipped into `body` could neither run nor fetch anything. */
export function page(title: string, body: Html, script?: string): string {
  const hash = script && createHash("sha256").update(script).digest("base64");
  const policy = `default-src 'none'; style-src 'unsafe-inline'${hash ? `; script-src 'sha256-${hash}'` : ""}`;
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title><style>${new Html(STYLE)}</style></head>
<body><main>${body}</main>${script && html`<script>${new Html(script)}</script>`}</body></html>
`.text;
}
