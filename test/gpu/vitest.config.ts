// The suites of `npm run check:gpu`, which sets their environment and their time limit.
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/gpu/*.check.ts", "test/engine/*.test.ts"],
    testTimeout: 0,
    hookTimeout: 0,
    env: { CLM_TEST_FULL: "1" },
  },
});
