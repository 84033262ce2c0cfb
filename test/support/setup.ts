// Runs before each test file. Files that share a process share only the libraries: each gets our modules afresh,
// and leaves the environment as it found it.
import { afterAll, vi } from "vitest";

vi.resetModules();

afterAll(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
});
