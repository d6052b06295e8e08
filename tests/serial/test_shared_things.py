"""What was made to be shared between processes is the same thing in a worker."""

from importlib.util import find_spec

import pytest

from tests.serial.scripts import passes


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_values_locks_and_queues(tmp_path, method):
    script = f"""
        import multiprocessing
        from multiprocessing import resource_tracker
        made = multiprocessing.get_context({method!r})
        total, raw, lock, queue = made.Value("i"), made.RawArray("d", 2), made.Lock(), made.Queue()
        def keep(*things):
            global go, started, barrier
            go, started, barrier = things
        def count(index, array):
            started.release()
            go.wait()
            barrier.wait()
            for _ in range(200):
                with total.get_lock():
                    total.value += 1
            array[index] = raw[index] = 7
            queue.put(index)
            return lock.acquire(timeout=0.01)
        event, semaphore, array = made.Event(), made.Semaphore(0), made.Array("i", 2)
        with lock, Pool(2, initializer=keep, initargs=(event, semaphore, made.Barrier(2))) as pool:
            futures = [pool.submit(count, index, array) for index in range(2)]
            semaphore.acquire(), semaphore.acquire(), event.set()
            assert [each.result() for each in futures] == [False, False]
        assert (total.value, array[:], raw[:], {{queue.get(), queue.get()}}) == (400, [7, 7], [7, 7], {{0, 1}})
        def tell(item, to): to.put(item)
        with Pipeline(Stage(tell, kwargs={{"to": queue}})) as pipeline:
            list(pipeline.stream("a"))
        assert queue.get() == "a"
        del total, lock, queue, event, semaphore, array, pool, pipeline, futures
        __import__("gc").collect()
        resource_tracker._resource_tracker._stop()
    """
    passes(tmp_path, script)


@pytest.mark.parametrize("start", ["fresh", "fork"])
def test_those_that_a_module_makes_on_import(tmp_path, start):
    things = """
        import multiprocessing
        made = multiprocessing.get_context("fork")
        total, done, queue, lock = made.Value("i"), made.Event(), made.Queue(), made.Lock()
        def note(item):
            total.value += item
            done.set(), queue.put(item)
            return lock.acquire(block=False)
    """
    script = f"""
        import things
        with things.lock, Pipeline(Stage(things.note), start={start!r}) as pipeline:
            assert [*pipeline.stream([1]), *pipeline.stream([2])] == [False, False]
            assert (things.total.value, things.done.is_set()) == (3, True)
            assert [things.queue.get(), things.queue.get()] == [1, 2]
    """
    passes(tmp_path, script, files={"things.py": things})


def test_a_worker_that_dies_waiting_does_not_get_the_lock(tmp_path):
    script = """
        import multiprocessing
        lock = multiprocessing.get_context("fork").Lock()
        def wait(): lock.acquire()
        with Pool(1, timeout=0.5) as pool:
            with lock:
                assert "timed out" in str(pool.submit(wait).exception())
            assert lock.acquire(timeout=30)
    """
    passes(tmp_path, script)


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
def test_tensors(tmp_path):
    script = """
        import torch
        marks, model = torch.zeros(4).share_memory_(), torch.nn.Linear(1, 1).share_memory()
        def mark(part):
            part += 1
            marks[0] += 1
            model.weight.data.fill_(3)
            return type(model.weight), model.weight.requires_grad, part.tolist()
        with Pool(1) as pool:
            assert pool.submit(mark, marks[1::2]).result() == (torch.nn.Parameter, True, [1, 1])
            assert pool.submit(mark, torch.ones(1).share_memory_()).result()[2] == [2]
        assert (marks.tolist(), model.weight.item()) == ([2, 1, 0, 1], 3)
    """
    assert not passes(tmp_path, script).stderr
