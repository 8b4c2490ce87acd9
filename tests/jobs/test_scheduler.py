from seatrial.jobs.scheduler import Demand, Scheduler
from seatrial.sandboxes import Gpu

A, B, C = Gpu("0", "H100"), Gpu("1", "H100"), Gpu("2", "T4")


class Machine:
    def __init__(self, demands, concurrency=None):
        self.scheduler = Scheduler(demands.items(), Demand(4, 4096), concurrency)
        self.slots = {}

    def after(self, *ended):
        """The trials that start once these have ended."""
        for name in ended:
            self.scheduler.release(self.slots.pop(name))
        started = {slot.trial: slot for slot in iter(self.scheduler.admit, None)}
        self.slots |= started
        return list(started)


def test_small_trials_pass_a_big_one_but_do_not_starve_it():
    small = {number: Demand(1, 1) for number in range(6)}
    machine = Machine({"first": Demand(2, 1), "big": Demand(4, 1), **small})
    assert machine.after() == ["first", 0, 1]
    assert machine.after(0) == [2]
    assert machine.after("first") == machine.after(1) == []
    assert machine.after(2) == ["big"]
    assert machine.after("big") == [3, 4, 5]
    assert not machine.scheduler.has_waiting


def test_memory_counts_and_an_outsized_trial_runs_alone():
    machine = Machine({"a": Demand(1, 3000), "b": Demand(1, 3000), "huge": Demand(99, 1)})
    assert [machine.after(), machine.after("a"), machine.after("b")] == [["a"], ["b"], ["huge"]]


def test_each_trial_has_its_own_gpus_whatever_the_concurrency():
    one = Demand(1, 1, ((1, (A, B)),))
    machine = Machine({"a": one, "b": one, "c": one, "plain": Demand(1, 1)}, concurrency=9)
    assert machine.after() == ["a", "b", "plain"]
    assert [slot.gpus for slot in machine.slots.values()] == [(A,), (B,), ()]
    assert machine.after("b") == ["c"] and machine.slots["c"].gpus == (B,)


def test_a_verifier_reuses_the_agents_gpus_where_they_suit_it():
    for agents, expected in (((A, B, C), (C,)), ((A,), (A, C))):
        machine = Machine({"a": Demand(1, 1, ((1, agents), (1, (C,))))})
        machine.after()
        assert machine.slots["a"].gpus == expected
