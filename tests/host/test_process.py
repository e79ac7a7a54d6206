"""Child processes: how much of their output is kept, and how they end."""

import tracemalloc

from jaxstack.host import process


def test_only_the_end_of_a_noisy_childs_output_is_held():
    tracemalloc.start()
    script = "for to in 1 2; do (head -c 100000000 /dev/zero; echo end $to) >&$to; done"
    outcome = process.capture(["sh", "-c", script], only_tail=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (outcome.stdout[-6:], outcome.stderr[-6:]) == ("end 1\n", "end 2\n")
    assert peak < 8 * process.KEPT_BYTES
    assert len(process.tail(outcome.stdout)) <= 2000


def test_output_that_is_data_stays_whole_and_a_time_limit_holds_for_an_endless_one():
    text = "x" * 2 * process.KEPT_BYTES
    assert process.capture(["cat"], stdin=text.encode()).stdout == text
    assert process.capture(["true"], stdin=text.encode()).status == 0
    assert process.capture(["yes"], timeout=0.2, only_tail=True).status is None
