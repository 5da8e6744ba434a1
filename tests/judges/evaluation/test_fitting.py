import threading

from judges.evaluation._fitting import _run_within


def test_tasks_run_together_only_as_far_as_memory_allows():
    running, seen = [], []
    pair = threading.Barrier(2, timeout=20)

    def task(number, need):
        def work():
            running.append(need)
            if need == 4:
                pair.wait()  # fails unless two run at once
            seen.append(list(running))
            running.remove(need)
            return number

        return need, work

    needs = [4, 4, 4, 4, 4, 4, 50]
    assert list(_run_within(10, 6, [task(*pair) for pair in enumerate(needs)])) == list(range(7))
    assert all(sum(together) <= 10 or together == [50] for together in seen)
