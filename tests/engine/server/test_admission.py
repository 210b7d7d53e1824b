from talkwire.server.admission import Probation


class Stream:
    has_audio = True


class Machine:
    """Carries `capacity` streams on time. With more, every block is late."""

    def __init__(self, capacity):
        self.capacity, self.now, self.streams = capacity, 0.0, []
        self.probation = Probation(lambda: self.now)

    def open(self, count):
        self.streams += (opened := [Stream() for _ in range(count)])
        for stream in opened:
            self.probation.add(stream)
        return opened

    def run(self, seconds):
        for _ in range(round(seconds / 0.02)):
            self.now += 0.02
            self.probation.count_blocks(len(self.streams), late=len(self.streams) > self.capacity)
            for stream in self.probation.review():
                self.streams.remove(stream)


def test_a_crowd_is_thinned_to_what_fits_and_the_first_to_come_stay():
    machine = Machine(1200)
    crowd = machine.open(2000)
    machine.run(3)
    assert 900 <= len(machine.streams) <= 1200
    assert machine.streams == crowd[: len(machine.streams)]


def test_a_short_stall_turns_nobody_away():
    machine = Machine(0)
    crowd = machine.open(200)
    machine.run(0.4)
    machine.capacity = 200
    machine.run(2)
    assert machine.streams == crowd


def test_streams_that_were_carried_on_time_are_never_turned_away():
    machine = Machine(200)
    running = machine.open(200)
    machine.run(6)
    machine.capacity = 0
    machine.open(100)
    machine.run(30)
    assert machine.streams == running
