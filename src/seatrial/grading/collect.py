"""Collecting a task's artifacts from the agent's sandbox, and restoring them in a verifier's."""

import json
import shlex
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from seatrial.errors import BrokenBashError, TransferError
from seatrial.grading.verdict import Issue
from seatrial.sandboxes import ROOT, Sandbox, transfer
from seatrial.sandboxes.archives import Snapshot
from seatrial.sandboxes.startup import ARTIFACT_LOGS
from seatrial.tasks import Artifact, CollectHook, Task

ARTIFACT_LIMIT = 16 * transfer.GIB
_MANIFEST = "manifest.json"


@dataclass
class Artifacts:
    snapshots: dict[PurePosixPath, Snapshot] = field(default_factory=dict)
    issues: list[Issue] = field(default_factory=list)

    async def restore(self, sandbox: Sandbox) -> None:
        """Put each at its original path, in place of what the image has there."""
        steps = ["set -e; shopt -s dotglob"]
        for path, found in self.snapshots.items():
            folder = shlex.quote(str(path if found.is_folder else path.parent))
            steps.append(f"[[ -d {folder} ]] || {{ rm -f {folder}; mkdir -p {folder}; }}")
            if found.is_folder:
                steps.append(f"rm -rf {folder}/*")
            elif folder != "/":  # As under Harbor, any user may write beside a file.
                steps.append(f"chmod a+rwx {folder}")
        if failure := (await sandbox.exec("\n".join(steps), cwd="/", user=ROOT)).failure:
            raise TransferError(f"making room for the artifacts {failure}")
        for path, found in self.snapshots.items():
            await transfer.send(sandbox, partial(found.repack, target=str(path)))


async def collect(sandbox: Sandbox, task: Task, folder: Path, keep: AsyncExitStack) -> Artifacts:
    """Run the hooks, then save the artifacts in `folder`. `keep` holds them for restoring."""
    artifacts = Artifacts()
    for hook in task.config.verifier.collect:
        if failure := await _run_hook(sandbox, hook):
            message = f"the hook `{hook.command}` {failure}"
            artifacts.issues.append(Issue("warning", "artifact_collect_failed", message))
    declared = task.config.artifacts
    names_logs = any(
        PurePosixPath(each.source) == PurePosixPath(ARTIFACT_LOGS) for each in declared
    )
    manifest, taken = [], [PurePosixPath(_MANIFEST)]
    folder.mkdir()
    for artifact in declared if names_logs else (Artifact(ARTIFACT_LOGS), *declared):
        source = PurePosixPath(sandbox.spec.workdir, artifact.source)
        destination = PurePosixPath(artifact.destination or artifact.source.lstrip("/"))
        found = await _take(sandbox, source, artifact, artifacts, keep)
        if found is None:
            status = "failed"
        elif any(destination.is_relative_to(t) or t.is_relative_to(destination) for t in taken):
            status = "skipped"  # On the host alone: a separate verifier still gets it.
        elif found.is_folder and len(found.members) == 1:
            status = "empty"
        else:
            status = "ok"
            taken.append(destination)
            await transfer.save(found, folder / destination)
        manifest.append(
            {
                "source": artifact.source,
                "destination": f"artifacts/{destination}",
                "type": "directory" if found and found.is_folder else "file",
                "status": status,
                "service": artifact.service,
                "exclude": artifact.exclude,
                "omitted": found.omitted if found else {},
            }
        )
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2))
    return artifacts


async def _take(
    sandbox: Sandbox,
    source: PurePosixPath,
    artifact: Artifact,
    artifacts: Artifacts,
    keep: AsyncExitStack,
) -> Snapshot | None:
    copy = transfer.snapshot(sandbox, str(source), limit=ARTIFACT_LIMIT, exclude=artifact.exclude)
    try:
        found = await keep.enter_async_context(copy)
    except transfer.Unavailable as reason:
        artifacts.issues.append(Issue("warning", "artifact_missing", str(reason)))
        return None
    if found.omitted:
        message = f"entries of {source} were left out; artifacts/{_MANIFEST} lists them"
        artifacts.issues.append(Issue("warning", "artifact_incomplete", message))
    if not found.members:
        return None
    artifacts.snapshots[source] = found
    return found


async def _run_hook(sandbox: Sandbox, hook: CollectHook) -> str | None:
    try:
        result = await sandbox.exec(hook.command, user=hook.user, timeout=hook.timeout_sec)
    except BrokenBashError as error:
        return f"did not run: {error}"
    return result.failure
