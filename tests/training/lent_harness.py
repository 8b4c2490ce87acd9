"""A harness of a third party's: it installs a program, which calls the model from the sandbox."""

import json

import verifiers.v1 as vf

__all__ = ["LentHarness"]

BLOB = bytes(range(256)) * 1024
PROGRAM = """
import json, os, subprocess, sys, urllib.request

messages = [{"role": "user", "content": json.loads(input())}]
while True:
    body = json.dumps({"model": "m", "messages": messages}).encode()
    headers = {"Authorization": "Bearer " + os.environ["KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(sys.argv[1] + "/chat/completions", body, headers)
    messages.append(reply := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        subprocess.run(["bash", "-c", json.loads(call["function"]["arguments"])["command"]])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "done"})
print("finished")
"""


class LentHarness(vf.Harness[vf.HarnessConfig]):
    async def setup(self, runtime):
        await runtime.write("/tmp/lent/program.py", PROGRAM.encode())
        await runtime.write("/tmp/lent/blob", BLOB)
        assert await runtime.read("/tmp/lent/blob") == BLOB
        await runtime.run_background(["echo", "$logged"], {}, "/tmp/lent/log")
        idler = await runtime.open_process(["bash", "-pc", "echo up; exec sleep 999"], {})
        assert await anext(idler.stdout) == b"up\n" and await idler.poll() is None
        await idler.terminate()
        assert await idler.wait() == 143

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data):
        argv = ["python", "/tmp/lent/program.py", endpoint]
        process = await runtime.open_process(argv, {"KEY": secret})
        await process.write(f"{json.dumps(data.prompt)}\n".encode())
        return vf.ProgramResult(await process.wait(), "", "")

    @vf.metric
    async def logged(self, runtime):
        return await runtime.read("/tmp/lent/log", 100) == b"$logged\n"
