"""The files of cgroup v2, as the kernel's manual gives them. CI's real containers are on v1."""

from support import write_files

from seatrial.sandboxes import Measured, measuring


def group(folder, peak_mb, kills):
    files = {
        "memory.peak": f"{peak_mb << 20}\n",
        "memory.events": f"low 0\nhigh 0\nmax 9\noom 7\noom_kill {kills}\noom_group_kill 0\n",
        "memory.max": f"{64 << 20}\n",
        "cpu.max": "50000 100000\n",
    }
    return {"": str(write_files(folder, files))}


def test_containers_give_their_highest_peak_and_all_their_kills(tmp_path):
    gone = {"": str(tmp_path / "gone")}
    groups = [gone, group(tmp_path / "a", 3, 1), group(tmp_path / "b", 64, 2)]
    assert measuring.read(groups) == Measured(64, 3, 0.5, 64)
    assert measuring.read([gone, {}]) == measuring.read([]) == Measured()
