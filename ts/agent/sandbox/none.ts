import { runProcess } from "./process.js";
import type { Sandbox } from "./types.js";

/** Names of variables that a stray `env` should not copy into the context. This is no barrier. */
const SECRET_NAME = /KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL/i;

/** No sandbox: commands run with all the rights of this process. */
export const noSandbox: Sandbox = {
  name: "none",
  async open({ workspace }) {
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !SECRET_NAME.test(name)));
    return {
      mountOf: (folder) => folder,
      exec: (execution) => runProcess(["bash", "-c", execution.script], { cwd: workspace, env }, execution),
    };
  },
};
