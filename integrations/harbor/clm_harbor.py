"""A Harbor agent that runs clm-engine on the host and relays its commands to the environment.

The model's key and the run's record never enter the environment.
"""

import asyncio
import contextlib
import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

# The last line holds the whole trajectory.
MAX_LINE_BYTES = 2**30
# How long an interrupted run has to hand in what it has.
GRACE_SECONDS = 15


class ClmAgent(BaseAgent):
    """`flags` are those of `clm eval relay`, and `command` is how to start `clm`."""

    capabilities = AgentCapabilities(atif=True)

    def __init__(self, *args: Any, flags: str = "", command: str = "clm", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._command = shlex.split(command)
        self._flags = shlex.split(flags)
        self._version: str | None = None

    @staticmethod
    def name() -> str:
        return "clm-engine"

    def version(self) -> str | None:
        return self._version

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in the environment. This only checks that `clm` starts."""
        process = await asyncio.create_subprocess_exec(
            *self._command, "--version", stdout=asyncio.subprocess.PIPE
        )
        self._version = (await process.communicate())[0].decode().strip()
        if process.returncode != 0:
            raise RuntimeError(f"{shlex.join(self._command)} does not start.")

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        # logs_dir is mounted into the environment, so the record goes beside it.
        out = Path(tempfile.mkdtemp(prefix="clm-", dir=self.logs_dir.parent))
        (out / "task.md").write_text(instruction, encoding="utf-8")
        model = ["--model", self.model_name] if self.model_name else []
        with (out / "progress.txt").open("wb") as progress:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                *["eval", "relay", "--task-file", out / "task.md", "--out", out, *model, *self._flags],
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=progress,
                limit=MAX_LINE_BYTES,
            )
        serving = asyncio.create_task(self._serve(process, environment, context, out))
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            # Harbor's time is up. The run stops its command, and reports its cost so far.
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(serving, GRACE_SECONDS)
            raise
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode != 0:
            said = (out / "progress.txt").read_text(encoding="utf-8", errors="replace")[-2000:]
            raise RuntimeError(f"clm ended with status {process.returncode}: {said}")

    async def _serve(
        self,
        process: asyncio.subprocess.Process,
        environment: BaseEnvironment,
        context: AgentContext,
        out: Path,
    ) -> None:
        """Requests are served side by side, since one of them may be to stop another."""
        assert process.stdin and process.stdout
        stdin = process.stdin

        async def answer(request: dict[str, Any]) -> None:
            reply = {"id": request["id"], **await perform(request, environment)}
            stdin.write(json.dumps(reply).encode() + b"\n")

        async with asyncio.TaskGroup() as tasks:
            async for line in process.stdout:
                message = json.loads(line)
                if message["op"] == "done":
                    self._report(message, context, out)
                    stdin.close()
                else:
                    tasks.create_task(answer(message))
        await process.wait()

    def _report(self, result: dict[str, Any], context: AgentContext, out: Path) -> None:
        usage = result["usage"]
        context.n_input_tokens = usage["promptTokens"]
        context.n_cache_tokens = usage["prefixTokens"] + usage["movedTokens"]
        context.n_output_tokens = usage["generatedTokens"]
        context.cost_usd = usage["dollars"]
        context.metadata = {
            "status": result["status"],
            "flops": usage["flops"],
            "record": str(out / "record"),
        }
        # A rename does not write through a link that a command may have left in logs_dir.
        (out / "trajectory.json").write_text(json.dumps(result["trajectory"], indent=2), encoding="utf-8")
        os.replace(out / "trajectory.json", self.logs_dir / "trajectory.json")


async def perform(request: dict[str, Any], environment: BaseEnvironment) -> dict[str, Any]:
    """Does one request. A failure goes back to `clm`, which ends the run with it."""
    try:
        if request["op"] == "exec":
            result = await environment.exec(request["command"])
            return {"code": result.return_code, "stdout": result.stdout or ""}
        transfer = environment.upload_dir if request["op"] == "upload" else environment.download_dir
        await transfer(request["source"], request["target"])
        return {}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
