"""What makes a task in Python as easy as a future, with and without asyncio."""

import asyncio
import pickle
import signal
import threading
from pathlib import Path

import pytest

import pitasks
from tests.cli.commands import after
from tests.parts import until


def test_a_task_is_equal_by_id_says_when_it_is_done_and_raises_on_request(session):
    task = session.run(f"{after('go')}; echo the cause; exit 3", name="doomed")
    assert {task: 1}[session.task(task.id[:6])] == 1 and task != session.run("true") and not task.done()
    Path("go").touch()
    until(task.done)
    with pytest.raises(
        pitasks.TaskFailed, match=r"\(doomed\) did not complete: failed, exit code 3\nthe cause"
    ) as raised:
        task.wait().check()
    assert pickle.loads(pickle.dumps(raised.value)).result.id == task.id
    assert session.run("echo fine").wait(60).check().output == "fine\n"
    with pytest.raises(pitasks.TaskFailed, match="1 of 2 items completed, 1 failed"):
        session.map("exit {}", range(2)).wait(60).check()


def test_input_is_all_of_stdin_and_the_two_outputs_can_be_kept_apart(session):
    text = "é\x1b[1m\r\n" * 100_000
    task = session.run("echo warned >&2; cat", input=text, split=True)
    assert task.wait(60).ok and (task.stdout(), task.stderr()) == (text, "warned\n")
    assert session.run("true", input=b"\0" * 10**6).wait(60).ok
    assert session.run("wc -c", input=b"").wait(60).output.strip() == "0"
    with pytest.raises(pitasks.BadInput, match="split=True"):
        session.run("true").stdout()
    with pytest.raises(pitasks.BadInput, match="one of the two"):
        session.run("cat", input="x", stdin=True)


def test_under_asyncio_logs_and_items_are_followed_and_leaving_frees_the_thread(worker):
    async def main():
        async with pitasks.AsyncSession() as session:
            task = await session.run("echo one; read word; echo $word; sleep 600", stdin=True, ready="one")
            assert (await task.aio.wait_ready(60)).state == "running"
            seen = []
            async for text in task.follow():
                seen.append(text)
                if text == "two\n":
                    break
                await task.aio.input("two\n")
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.2):
                    [text async for text in task.follow()]
            await asyncio.to_thread(until, lambda: not any("serve" in one.name for one in threading.enumerate()))
            assert seen == ["one\n", "two\n"] and not await task.aio.done() and await task.aio.kill()
            assert (await task.aio.wait(60)).state == "killed" and await session.task(task.id) == task

            whole = await session.map("echo {}; exit {}", [0, 1])
            assert sorted([one.output async for one in whole.as_completed()]) == ["0\n", "1\n"]
            assert (await whole).items.failed == 1
            assert [one.name for one in await (await whole.aio.rerun(failed=True)).aio.results()] == ["1"]

    asyncio.run(main())


def test_no_call_blocks_the_loop_while_the_broker_is_frozen(server, worker):
    async def main():
        async with pitasks.AsyncSession() as session:
            task = await session.run("read word", stdin=True)
            server.process.send_signal(signal.SIGSTOP)
            try:
                calls = [task.aio.result(), task.aio.logs(), task.aio.done(), task.aio.input("\n"), task.aio.wait()]
                calls += [session.map("true", [1]), session.task(task.id), anext(aiter(task.follow()), None)]
                started = list(map(asyncio.ensure_future, calls))
                for _ in range(20):  # A call that blocked would get no further until its reply timed out, and fail.
                    await asyncio.sleep(0.005)
                assert not any(call.done() for call in started)
            finally:
                server.process.send_signal(signal.SIGCONT)
            await asyncio.gather(*started)

    asyncio.run(main())
