"""`harbor run -e`: Harbor's own jobs, on the `native` provider."""

import json
import os
import re
from pathlib import Path
from urllib.request import urlopen

from far_host import far_host, fetch
from made_jobs import viewing
from support import BASE, command_lines, make_task, passes_if, seatrial

from seatrial.tasks import load_tasks

SOLVED = passes_if("[[ -f /app/done ]]")
# A new provider would have a new folder, and a new keeper.
KEEPERS = """
from seatrial.sandboxes.native.keeper import Keeper
from seatrial.integrations.harbor import Environment

def __init__(self, *args, start=Keeper.__init__, **kwargs):
    start(self, *args, **kwargs)
    print(self.folder, file=open("keepers", "a"), flush=True)

Keeper.__init__ = __init__
"""


def make_tasks(folder, far):
    make_task(
        folder / "plain",
        environment='cpus = 0.5\nmemory_mb = 300\nenv = { COLOUR = "teal" }',
        files={"environment/loose.txt": "here"},
        solve="""
            [[ $COLOUR == teal && $(<loose.txt) == here ]] && touch done
            cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes} >/logs/artifacts/memory
            cat /sys/fs/cgroup/{cpu.max,cpu/cpu.cfs_quota_us} >/logs/artifacts/cpu
            sleep 86399 &>/dev/null &
        """,
        test=SOLVED,
    )
    make_task(
        folder / "users",
        docker="RUN echo worker:x:1000:1000::/tmp:/bin/bash >>/etc/passwd\nWORKDIR /tmp",
        toml='[agent]\nuser = "worker"',
        solve="touch done",
        test=passes_if("[[ $(stat -c %U /tmp/done) == worker && $UID == 0 ]]"),
    )
    make_task(
        folder / "separate",
        toml='artifacts = ["/app/done"]\n[verifier]\nenvironment_mode = "separate"',
        files={"tests/Dockerfile": f"FROM {BASE}\nCOPY --chmod=755 test.sh /tests/"},
        solve="touch done private",
        test=passes_if("[[ -f /app/done && ! -e /app/private ]]"),
    )
    make_task(
        folder / "network",
        environment='network_mode = "no-network"',
        toml=f'[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["{far}"]',
        solve=f"{fetch(f'http://{far}/')} && touch done",
        test=passes_if(f"[[ -f /app/done ]] && ! {fetch(f'http://{far}/')}"),
    )
    steps = {
        f"steps/{step}/{name}": text
        for step in ("one", "two")
        for name, text in {"instruction.md": "Go.", "solution/solve.sh": "touch done"}.items()
    }
    toml = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"'
    make_task(folder / "steps", toml=toml, files=steps, test=f"{SOLVED}; rm -f /app/done")
    make_task(folder / "compose", files={"environment/docker-compose.yaml": "services: {}"})
    make_task(folder / "no-image", docker="RUN echo out of luck; false")


def test_the_oracle_passes_and_nop_fails_on_one_provider(beside_harbor, tmp_path):
    (tmp_path / "counted.py").write_text(KEEPERS)
    (tmp_path / "job.json").write_text('{"agents": [{"name": "oracle"}, {"name": "nop"}]}')
    with far_host() as far:
        make_tasks(tmp_path / "tasks", far)
        done = beside_harbor(
            *"harbor run -c job.json -p tasks --job-name job -y -e counted:Environment".split()
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not re.search("never retrieved|was destroyed|Exception ignored", done.stderr)

    trials = {}
    for file in tmp_path.glob("jobs/job/*/result.json"):
        result = json.loads(file.read_text()) | {"folder": file.parent}
        trials[result["task_name"], result["agent_info"]["name"]] = result
    for task in ("plain", "users", "separate", "network", "steps"):
        for agent, reward in {"oracle": 1, "nop": 0}.items():
            result = trials[task, agent]
            assert result["exception_info"] is None
            assert result["verifier_result"] == {"rewards": {"reward": reward}}, (task, agent)
    for task, cause in {"compose": "use -e docker", "no-image": "out of luck"}.items():
        assert cause in trials[task, "oracle"]["exception_info"]["exception_message"]
        assert trials[task, "oracle"]["reward_valid"] is False

    report = json.loads(seatrial("report", tmp_path / "jobs/job", "--json").stdout)
    nop, oracle = report["jobs"]
    assert (oracle["name"], oracle["agent"], nop["agent"]) == ("job/2-oracle", "oracle", "nop")
    assert [oracle["summary"][key] for key in ("trials", "passed", "errors")] == [7, 5, 2]
    assert report["comparisons"][0]["difference"] == 1
    [plain] = load_tasks(tmp_path / "tasks/plain")
    assert oracle["tasks"]["plain"]["version"] == plain.digest
    with viewing(tmp_path / "jobs") as address:
        name = trials["steps", "oracle"]["trial_name"]
        page = json.load(urlopen(f"{address}/api/trial?job=job/2-oracle&trial={name}"))
    assert (page["row"]["outcome"], len(page["steps"])) == ("passed", 2)

    limits = trials["plain", "oracle"]["folder"] / "artifacts/logs/artifacts"
    assert int((limits / "memory").read_text()) == 300 * 2**20
    assert (limits / "cpu").read_text().split()[0] == "50000"

    [keeper] = (tmp_path / "keepers").read_text().split()
    assert Path(keeper).is_relative_to(os.environ["SEATRIAL_CACHE_DIR"])
    assert not Path(keeper).exists()
    assert not [line for line in command_lines() if keeper in line or "sleep 86399" in line]
