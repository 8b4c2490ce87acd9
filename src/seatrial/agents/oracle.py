"""The task's own reference solution."""

from seatrial import __version__
from seatrial.agents.base import AgentRun
from seatrial.errors import TaskError
from seatrial.sandboxes.scripts import script_command
from seatrial.tasks import Task


class OracleAgent:
    name = "oracle"
    version = __version__

    def __init__(self, task: Task) -> None:
        self._solutions = [(step.solution, task.files(step.solution)) for step in task.steps]
        for step in task.steps:
            if not (script := step.solution / "solve.sh").is_file():
                raise TaskError(f"{script}:1: is missing, and the oracle has nothing else to run")
        self._env = {"DEBIAN_FRONTEND": "noninteractive", **task.solution_env()}

    async def run(self, run: AgentRun) -> None:
        folder, files = self._solutions[run.step_index]
        await run.workspace.upload(folder, "/solution", only=files)
        result = await run.workspace.exec(
            script_command("/solution/solve.sh"), env=self._env, log=run.logs_dir / "oracle.txt"
        )
        if result.exit_code:
            (run.logs_dir / "exit-code.txt").write_text(str(result.exit_code))
            run.stop_reason = "nonzero_exit"
