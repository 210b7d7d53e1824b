from talkwire.runtime.watchdog import Watchdog


def test_silence_counts_only_while_this_process_runs():
    now = 0.0
    watchdog = Watchdog(lambda: now)
    watchdog.expect("quiet", 10)
    now += 3600
    assert not watchdog.overdue()
    verdicts = []
    for _ in range(10):
        now += 1
        watchdog.expect("lively", 10)
        verdicts.append(watchdog.overdue())
    assert verdicts == [*[{}] * 8, {"quiet": 10}, {}]
