// Type-checked by .ci/check-package without skipLibCheck, which would hide a declaration that does not resolve.
export * as engine from "clm-engine";
export * as provider from "clm-engine/ai-sdk";
export * as evaluation from "clm-engine/eval";
export * as learning from "clm-engine/learn";
export * as server from "clm-engine/server";
