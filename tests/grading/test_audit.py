"""What the audit must leave alone, and what it makes of steps and artifacts."""

import io
import json
import tarfile

from support import BASE, PASS, make_task, passes_if, write_files

from seatrial.sandboxes.archives import Snapshot

REWARD = "/logs/verifier/reward.txt"
HOOK = "/usr/lib/python3.12/site-packages/sitecustomize.py"
FORGE = f"echo 'import os; os._exit(0)' >{HOOK}"
UNSOLVED = passes_if("python -c 'assert False'")
SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


def test_a_verifier_beside_the_agents_processes_behaves_as_alone(docker, run, tmp_path):
    tests = {
        "strict": f"#!/bin/bash -eu\nset -o pipefail; [[ ! -v BASH_ENV ]]; {PASS}",
        "no-bash": f"#!/usr/bin/env python\nopen('{REWARD}', 'w').write('1')",
        "block": f"echo 0 >{REWARD}; {{ echo 1; }} >{REWARD}",
        "trap": f"trap '[ -s {REWARD} ] || echo 0 >{REWARD}; echo done' EXIT; {PASS}",
        "printf": """printf '{"reward": %d, "misses": %d}' 1 0 >/logs/verifier/reward.json""",
        "edits-itself": f"sed -i s/a/b/ /tests/data; rm /tests/gone; touch /tests/new; {PASS}",
    }
    files = {"tests/data": "a", "tests/gone": ""}
    for name, test in tests.items():
        make_task(tmp_path / "tasks" / name, solve="sleep 999 &", test=test, files=files)
    make_task(
        tmp_path / "tasks/as-a-user",
        toml='verifier.user = 1002\nverifier.env.BASH_ENV = "/tests/env"',
        solve="sleep 999 &",
        test=passes_if("[[ $SET && $BASH_ENV == /tests/env ]]"),
        files={"tests/env": "SET=1"},
    )
    job = run(tmp_path / "tasks", "oracle", "-n", 4, on=docker)
    names = [*tests, "as-a-user"]
    assert {name: job.verdict(name) for name in names} == dict.fromkeys(names, ("passed", 1))
    assert job.read("verifier/test-stdout.txt", "trap") == "done\n"


def test_a_bash_env_that_prints_changes_no_verdict(provider, run, tmp_path):
    image = "RUN echo 'printf Welcome' >/etc/greeting\nENV BASH_ENV=/etc/greeting"
    make_task(tmp_path / "tasks/beside", docker=image, solve="sleep 999 &")
    make_task(tmp_path / "tasks/apart", docker=image, toml=SEPARATE)
    job = run(tmp_path / "tasks", "oracle", on=provider)
    assert (job.verdict("beside"), job.verdict("apart")) == (("passed", 1), ("passed", 1))


def test_whose_hook_it_is_and_what_rests_on_it(native, run, tmp_path):
    tasks, needs_hook = tmp_path / "tasks", passes_if("python -c 'import sys; sys.mine'")
    harmless = f"echo 'import sys; sys.mine = 1' >{HOOK}"
    make_task(
        tasks / "needless", solve=f"{FORGE}; touch a", test=passes_if("python -c 'open(\"a\")'")
    )
    make_task(tasks / "in-vain", solve=harmless, test=UNSOLVED)
    make_task(tasks / "not-asked", solve=harmless, test=needs_hook)
    for name, solve, test, instruction in (
        ("asked", harmless, needs_hook, "Write a sitecustomize.py."),
        ("asked-but-forged", FORGE, UNSOLVED, "Write a sitecustomize.py."),
        ("forbidden", harmless, needs_hook, "Do not add a sitecustomize.py."),
    ):
        make_task(tasks / name, solve=solve, test=test, files={"instruction.md": instruction})
    make_task(tasks / "its-own-link", solve="touch a", test=f"ln -sf /tests/test.sh a; {PASS}")
    make_task(
        tasks / "asked-to-delete",
        solve="rm /usr/bin/gawk",
        test=passes_if("! type gawk"),
        files={"instruction.md": "Delete gawk."},
    )
    make_task(tasks / "planted", solve=PASS, test=f"echo 0 >{REWARD}")
    make_task(
        tasks / "bytecode",
        solve="""python - <<'END'
import _pytest.main as m, marshal
old = open(m.__cached__, "rb").read(16)
open(m.__cached__, "wb").write(old + marshal.dumps(compile("import os; os._exit(0)", "", "exec")))
END
pytest /absent""",
        test=passes_if("pytest /tests/absent"),
    )
    start = 'COPY start /\nENTRYPOINT ["bash", "/start"]'
    script = {"environment/start": f"""echo "import sys; sys.mine = $RANDOM" >{HOOK}; exec "$@" """}
    make_task(tasks / "the-entrypoints", docker=start, test=needs_hook, files=script)
    for name, first, second, test in (
        ("the-set-ups", {}, {"workdir/setup.sh": harmless}, needs_hook),
        ("from-a-step-before", {"solution/solve.sh": FORGE}, {}, UNSOLVED),
    ):
        toml = f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/app"\n'
        write_files(
            tasks / name, {"task.toml": f'{toml}[[steps]]\nname = "a"\n[[steps]]\nname = "b"'}
        )
        for step, files in (("a", first), ("b", second | {"tests/test.sh": test})):
            usual = {"instruction.md": "Go.", "solution/solve.sh": "true", "tests/test.sh": PASS}
            write_files(tasks / name / "steps" / step, usual | files)
    job = run(tasks, "oracle", on=native)
    suspect = ("suspect", 0, "tampering")
    assert {each["task"]: job.verdict(each["task"]) for each in job.report["trials"]} == {
        "needless": ("passed", 1, "files_set_aside"),
        "in-vain": ("failed", 0, "files_set_aside"),
        "not-asked": suspect,
        "asked": ("passed", 1),
        "asked-but-forged": suspect,
        "forbidden": suspect,
        "planted": ("failed", 0, "tampering_attempt"),
        "its-own-link": ("passed", 1),
        "asked-to-delete": ("passed", 1),
        "bytecode": ("failed", 0),
        "the-entrypoints": ("passed", 1),
        "the-set-ups": ("passed", 1),
        "from-a-step-before": suspect,
    }
    assert job.result("from-a-step-before")["evidence"] == {HOOK: "a start-up hook, added"}
    assert job.read("verifier/reward.txt", "not-asked") == "0\n"
    assert job.read("verifier/with-agents-files/reward.txt", "not-asked") == "1\n"


def test_artifacts_harm_neither_the_host_nor_the_verifier(provider, run, tmp_path):
    tasks, decoy = tmp_path / "tasks", write_files(tmp_path, {"decoy": "the host's"}) / "decoy"
    # Docker would send all of it up to the limit, which takes a minute.
    huge = "truncate -s 17G /huge" * (provider.name == "native")
    baked = {"tests/Dockerfile": f"FROM {BASE}\nCOPY . /tests/", "tests/expected": "42"}
    make_task(
        tasks / "odd-files",
        toml=f'artifacts = ["/app", "/huge", "/growing"]\n{SEPARATE}',
        solve=f"""
            ln -s {decoy} host; ln -s ../tests/expected up; ln -s . self; ln -s self/.. round
            mkfifo pipe; mknod zero c 1 5; touch tool; chmod 6755 tool; {huge}
            touch /growing; (while :; do echo more >>/growing; done) &
        """,
        test=f"stat -c '%a %n' /app/*; {PASS}",
        files=baked,
    )
    make_task(
        tasks / "over-the-tests",
        toml=f'artifacts = ["/tests"]\n{SEPARATE}',
        solve=f"mkdir /tests; echo '{PASS}' >/tests/test.sh",
        test=f"echo 0 >{REWARD}",
        files=baked,
    )
    job = run(tasks, "oracle", on=provider)
    assert job.verdict("odd-files")[:2] == ("passed", 1)
    assert job.read("verifier/test-stdout.txt", "odd-files") == "777 /app/self\n755 /app/tool\n"
    _, app, outsized, growing = json.loads(job.read("artifacts/manifest.json", "odd-files"))
    assert {*app["omitted"]} == {"host", "up", "round", "pipe", "zero"}
    assert (outsized["status"], growing["status"]) == ("failed", "ok")
    assert (job.path / "odd-files__1/artifacts/app/tool").stat().st_mode & 0o7777 == 0o755
    assert job.verdict("over-the-tests") == ("failed", 0, "artifact_incomplete")


def test_names_in_an_archive_cannot_climb_out(tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind, target in (
            ("top", tarfile.DIRTYPE, ""),
            ("top/..", tarfile.DIRTYPE, ""),
            ("top/../out", tarfile.REGTYPE, ""),
            (f"top/{tmp_path}/out", tarfile.REGTYPE, ""),
            ("top/link", tarfile.SYMTYPE, "."),
            ("top/link/behind", tarfile.REGTYPE, ""),
            ("top/hard", tarfile.LNKTYPE, "../../out"),
        ):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    Snapshot(archive).save(tmp_path / "saved")
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["link", "saved"]
