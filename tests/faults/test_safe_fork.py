"""A group that forks the program: its children have the program's memory, and none of its duties."""

from tests.serial.scripts import passes

IN_FORKS = """
    import pickle
    from supervisor._runtime.group.background import Background
    from supervisor._runtime.group.group import Group
    from supervisor._runtime.group.spec import Spec
    from supervisor._runtime.tasks.task import Task
    from supervisor._wire.inherited import reference

    async def run_in(group, calls, between=int):
        between()
        tasks = []
        for call in calls:
            tasks.append(Task(group, Spec(name="task", role="function", settings=pickle.dumps((call, ()))), group.fail))
            await tasks[-1].ended.wait()
        group.close()
        await group.wait_closed()
        if error := group.findings.error():
            raise error
        return [pickle.loads(task.returned) for task in tasks]

    def in_forks(*calls, between=int):
        '''One child after another, from one fork of the program. `between` is called after that fork.'''
        background, calls = Background(), list(map(reference, calls))
        background.fork()
        try:
            return background.run(lambda: run_in(background.new_group(grace=1), calls, between))
        finally:
            background.end()
"""


def test_a_child_has_the_programs_objects_and_its_threads_state(tmp_path):
    script = """
        import decimal, threading
        class Result(Exception):
            lock = threading.Lock()
        local, lock = threading.local(), threading.Lock()
        local.value, decimal.getcontext().prec = 1, 50
        def look():
            return local.value, decimal.getcontext().prec, lock.locked(), Result, sys.exception()
        try:
            raise KeyError
        except KeyError:
            assert in_forks(look, between=lock.acquire) == [(1, 50, False, Result, None)]
    """
    passes(tmp_path, IN_FORKS, script)


def test_a_fork_from_a_running_loop_can_run_its_own(tmp_path):
    script = """
        async def child():
            await asyncio.sleep(0)
            return os.getpid()
        async def main():
            call = reference(child)
            assert await run_in(Group(grace=1, forks=True), [call]) != [os.getpid()]
        asyncio.run(main())
    """
    passes(tmp_path, IN_FORKS, script)


def test_nothing_is_done_in_the_programs_name(tmp_path):
    script = """
        import atexit, gc, signal, threading, weakref
        def note(what):
            with open("notes", "a") as file:
                print(what, file=file)
        class Noted:
            def __init__(self, what): self.what = what
            def __del__(self, note=note): note(self.what)
        gc.disable()
        garbage = Noted("garbage"); garbage.cycle = garbage; del garbage
        atexit.register(note, "atexit")
        weakref.finalize(Noted, note, "finalize")
        signal.signal(signal.SIGCONT, lambda *_: note("signal"))
        local, has_set, may_end = threading.local(), threading.Event(), threading.Event()
        def hold():
            local.held = Noted("another thread's")
            has_set.set()
            may_end.wait()
        threading.Thread(target=hold, daemon=True).start()
        has_set.wait()
        log = open("log", "w")
        log.write("program ")
        print("once", end="")
        def child():
            gc.collect()
            signal.raise_signal(signal.SIGCONT)
            atexit.register(note, "the child's own")
            log.write("child ")
            sys.__stdout__.flush()
        in_forks(child, child)
        log.close()
        assert open("log").read() == "program child child "
        assert open("notes").read() == "the child's own\\n" * 2
    """
    ended = passes(tmp_path, IN_FORKS, script)
    assert (ended.stdout + ended.stderr).count("once") == 1


def test_each_child_reads_a_file_from_where_it_stood(tmp_path):
    script = """
        file = open("data", "rb", buffering=0)
        file.read(1)
        read = lambda: file.read(2)
        assert in_forks(read, read, between=lambda: file.read(3)) == [b"bc", b"bc"]
        assert file.read() == b"ef"
    """
    passes(tmp_path, IN_FORKS, script, files={"data": "abcdef"})


def test_a_connection_fails_with_the_remedy_and_stays_the_programs(tmp_path):
    script = """
        import socket, subprocess
        server = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(server.getsockname())
        accepted, _ = server.accept()
        cat = subprocess.Popen("cat", stdin=subprocess.PIPE, bufsize=0)
        for use in (lambda: client.send(b"child"), lambda: client.recv(1), lambda: cat.stdin.write(b"child")):
            try:
                in_forks(use)
            except OSError as error:
                assert "open it in the worker" in error.__notes__[0]
                assert f"127.0.0.1:{server.getsockname()[1]}" in error.__notes__[0]
            else:
                raise AssertionError("it was shared")
        client.send(b"program")
        assert accepted.recv(100) == b"program"
        in_forks(int, between=lambda: (cat.stdin.close(), cat.wait()))
    """
    passes(tmp_path, IN_FORKS, script)


def test_what_is_shared_on_purpose_still_is(tmp_path):
    script = """
        import multiprocessing
        multiprocessing.set_start_method("fork")
        queue, value, (ours, theirs) = multiprocessing.Queue(), multiprocessing.Value("i"), multiprocessing.Pipe()
        queue.put("program")  # which starts a thread that no fork has
        def child():
            with value.get_lock():
                value.value += 1
            queue.put(queue.get() + " child")
            theirs.send(value.value)
        in_forks(child, child)
        assert (queue.get(), value.value, ours.recv(), ours.recv()) == ("program child child", 2, 1, 2)
    """
    passes(tmp_path, IN_FORKS, script)


def test_a_fork_holds_nothing_of_another_run_and_a_child_can_fork_too(tmp_path):
    script = """
        def held():
            return {os.path.realpath(f"/proc/self/fd/{fd}").rpartition("/")[2] for fd in os.listdir("/proc/self/fd")}
        def child():
            return held(), in_forks(lambda: current().name)
        before = held()
        with Pool(1) as pool:
            pool.submit(int).result()
            pools = {each for each in held() - before if "arena" in each}
            ((childs, nested),) = in_forks(child)
            assert pools and not pools & childs and nested == ["task"]
            assert pool.submit(int).result() == 0
    """
    passes(tmp_path, IN_FORKS, script)
