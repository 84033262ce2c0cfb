"""Runs the Harbor adapter through Harbor's own classes, in an environment that is a local folder.

Usage: drive_harbor.py FOLDER COMMAND FLAGS. It prints what happened as JSON.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from harbor.utils.trajectory_validator import TrajectoryValidator


class LocalEnvironment(BaseEnvironment):
    """Commands run on this host, in `environment_dir`, with none of its variables."""

    @staticmethod
    def type() -> str:
        return "local"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities()

    def _validate_definition(self) -> None:
        assert self.environment_dir.is_dir()

    async def start(self, force_build: bool) -> None:
        self.trial_paths.mkdir()

    async def stop(self, delete: bool) -> None:
        if delete:
            shutil.rmtree(self.environment_dir)

    async def upload_file(self, source_path: Path | str, target_path: Path | str) -> None:
        shutil.copy(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: Path | str) -> None:
        shutil.copytree(source_dir, target_dir, symlinks=True, dirs_exist_ok=True)

    download_file = upload_file
    download_dir = upload_dir

    async def exec(self, command: str, *args: Any, **kwargs: Any) -> ExecResult:
        process = await asyncio.create_subprocess_shell(
            command, cwd=self.environment_dir, env={"PATH": "/usr/bin:/bin"}, stdout=asyncio.subprocess.PIPE
        )
        stdout, _ = await process.communicate()
        return ExecResult(stdout=stdout.decode(errors="replace"), return_code=await process.wait())


async def main(folder: Path, command: str, flags: str) -> dict[str, Any]:
    paths = TrialPaths(folder / "trial")
    (folder / "app").mkdir()
    environment = LocalEnvironment(folder / "app", "local", "session", paths, EnvironmentConfig())
    await environment.start(force_build=False)
    agent = AgentFactory.create_agent_from_import_path(
        "clm_harbor:ClmAgent", logs_dir=paths.agent_dir, model_name="m", command=command, flags=flags
    )
    context = AgentContext()
    await agent.setup(environment)
    run = asyncio.create_task(agent.run("The task: '$(é)'.", environment, context))
    # A command makes this file to have the run cancelled, as Harbor's time limit does.
    while not run.done() and not (folder / "app" / "cancel").exists():
        await asyncio.sleep(0.02)
    run.cancel()
    [error] = await asyncio.gather(run, return_exceptions=True)
    validator = TrajectoryValidator()
    return {
        "error": error and repr(error),
        "valid": validator.validate(paths.agent_dir / "trajectory.json"),
        "faults": validator.get_errors(),
        "agent": agent.to_agent_info().model_dump(),
        "context": context.model_dump(),
    }


print(json.dumps(asyncio.run(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3]))))
