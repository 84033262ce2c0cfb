/** A write costs tens of microseconds, and one step has a token for up to 256 streams. */
const WRITES_PER_TURN = 8;

const waiting: (() => void)[] = [];

function release(): void {
  for (const resolve of waiting.splice(0, WRITES_PER_TURN)) resolve();
  if (waiting.length > 0) setImmediate(release);
}

/**
 * Resolves when a stream may write. Only a few do in each turn of the event loop, so that the host's own work
 * gets in between. Tokens that come meanwhile share the stream's next chunk.
 */
export function turnToWrite(): Promise<void> {
  return new Promise((resolve) => {
    if (waiting.push(resolve) === 1) setImmediate(release);
  });
}
