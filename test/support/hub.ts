import { openCheckpoint } from "../../ts/model/index.js";
import { ClmError } from "../../ts/support/errors.js";
import { FULL } from "./size.js";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

async function available(): Promise<string | null> {
  try {
    await openCheckpoint(MODEL);
    return MODEL;
  } catch (error) {
    const unreachable =
      error instanceof ClmError && ["MODEL_NOT_FOUND", "DOWNLOAD_FAILED"].includes(error.code);
    if (process.env.CI || !unreachable) throw error;
    return null;
  }
}

/** The id of a small trained model, for a full run. Null where it is neither cached nor downloadable, but CI requires it. */
export const realModel: string | null = FULL ? await available() : null;
