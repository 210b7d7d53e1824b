from talkwire.server.admission import Probation


class Stream:
    has_audio = True


class Machine:
    """Carries `capacity` streams on time. With more, or while it stalls, a backlog grows."""

    def __init__(self, capacity):
        self.capacity, self.now, self.streams, self.backlog_s = capacity, 0.0, [], 0.0
        self.probation = Probation(0.02, lambda: self.now)

    def open(self, count):
        self.streams += (opened := [Stream() for _ in range(count)])
        for stream in opened:
            self.probation.add(stream)
        return opened

    def run(self, seconds):
        for _ in range(round(seconds / 0.02)):
            self.now += 0.02
            self.backlog_s = max(0.0, self.backlog_s + 0.02 * (1 - self.capacity / len(self.streams)))
            self.probation.count_blocks(0, len(self.streams), 0.005 + self.backlog_s)
            self.probation.count_blocks(1, 1, 0.001)  # another worker has room to spare
            for stream in self.probation.review():
                self.streams.remove(stream)

    def stall(self, seconds):
        self.now += seconds
        self.backlog_s += seconds


def test_a_crowd_is_thinned_to_what_fits_and_the_first_to_come_stay():
    machine = Machine(1200)
    crowd = machine.open(2000)
    machine.run(5)
    assert 900 <= len(machine.streams) <= 1200
    assert machine.streams == crowd[: len(machine.streams)]


def test_a_stall_turns_nobody_away_however_long_the_machine_takes_to_catch_up():
    machine = Machine(1100)
    crowd = machine.open(1000)
    machine.run(1)
    machine.stall(0.8)
    machine.run(12)
    assert (machine.streams, machine.backlog_s) == (crowd, 0)


def test_a_host_that_keeps_taking_the_cpu_away_turns_nobody_away():
    machine = Machine(1500)
    crowd = machine.open(1000)
    for _ in range(200):
        machine.stall(0.05)
        machine.run(0.2)
    assert machine.streams == crowd


def test_streams_that_were_carried_on_time_are_never_turned_away():
    machine = Machine(200)
    running = machine.open(200)
    machine.run(6)
    machine.capacity = 0
    machine.open(100)
    machine.run(30)
    assert machine.streams == running
