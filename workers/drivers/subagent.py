"""A subagent: a task whose process is an agent program, spoken to through its runner."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import closing
from functools import partial

import msgspec

from pitasks.agents import child_sessions
from pitasks.agents.conversations import Saved, SavedConversation
from pitasks.agents.plan import PREVIOUS, Plan, check_prompt, decode_plan
from pitasks.agents.runner import Runner
from pitasks.agents.working_files import AgentFiles
from pitasks.broker import subagents as store
from pitasks.broker import tasks
from pitasks.broker.stored import Stop
from pitasks.hosts.programs import RUNNERS
from pitasks.records.logs import Channel
from pitasks.records.results import Ending
from pitasks.records.states import Reason
from pitasks.records.text import one_line
from pitasks.relay.mailbox import ack_commands
from pitasks.relay.messages import Message
from pitasks.workers.contact import RETRY_SECONDS
from pitasks.workers.driver import Driver
from pitasks.workers.drivers.subagent_conversation import resume_or_discard, saved_conversation, through_outage
from pitasks.workers.drivers.subagent_mail import ChildMail
from pitasks.workers.drivers.subagent_setting import check_start, mark_as_child, setting_for
from pitasks.workers.run_context import RunContext, stage
from pitasks.workers.stages.sandbox import widen_for_program

# How long a program that has answered gets to exit by itself.
_EXIT_SECONDS = 2.0


@stage(when=lambda run: run.spec.agent is not None)
async def subagent(run: RunContext) -> AsyncIterator[None]:
    plan, environment = decode_plan(run.spec.agent or b""), run.environment
    async with saved_conversation(run, plan) as conversation:
        if plan.previous:
            await _insert_previous_answer(run, plan, plan.previous)
        check_start(plan, run.cwd, environment)
        mark_as_child(environment, plan, store.child_session(run.id))
        resume, discard = resume_or_discard(conversation, plan)
        files = AgentFiles(run.worker.options.folder("subagents") / run.id)
        try:
            if run.attempt > 1:  # It starts with nothing of the last attempt's, even if that was lost.
                files.remove()
                await run.unless_stopped(
                    through_outage(partial(run.worker.contact.call, store.close_child_session(run.id)))
                )
            setting = setting_for(plan, environment, _create_files(run, plan, files))
            setting = setting._replace(cwd=os.fsdecode(run.cwd))
            runner = RUNNERS[plan.runner](plan, setting._replace(resume=resume, discard=discard, sandbox=run.sandbox))
            if run.sandbox and plan.runner != "command":
                widen_for_program(run, runner)
                run.visible += filter(None, [setting.pi_extension])
            environment.update((os.fsencode(name), os.fsencode(value)) for name, value in runner.env().items())
            run.argv = list(map(os.fsencode, runner.argv()))
        except Exception as error:
            files.set_status("failed", error=run.fail_to_start(error).why)
            raise
        run.splits_stderr = run.has_stdin = True
        with closing(SubagentDriver(run, runner, files, conversation)) as run.driver:
            yield


async def _insert_previous_answer(run: RunContext, plan: Plan, task_id: str) -> None:
    look = partial(asyncio.to_thread, tasks.look_at, run.worker.broker, task_id)
    previous = await run.unless_stopped(through_outage(look))
    plan.prompt = plan.prompt.replace(PREVIOUS, previous.result.output.rstrip("\n"))
    check_prompt(plan.prompt)


def _create_files(run: RunContext, plan: Plan, files: AgentFiles) -> str:
    """Returns the system prompt's file."""
    # A workspace is removed when the task ends, so the launcher's project is the better place.
    directory = run.spec.cwd if run.is_on_launchers_machine else run.cwd
    state = run.state
    session = {"session": state.session, "incarnation": state.incarnation, "ownSession": store.child_session(run.id)}
    # The worker must not write where a sandboxed task can, or on its behalf where it can't.
    file = files.create(None if run.sandbox else os.fsdecode(directory), plan.system_prompt, session)
    run.visible.append(str(file.parent))
    return str(file)


class SubagentDriver(Driver):
    def __init__(
        self, run: RunContext, runner: Runner, files: AgentFiles, conversation: SavedConversation | None
    ) -> None:
        super().__init__(run.child, run.log)
        self._run, self._runner, self._plan = run, runner, runner.plan
        self._files, self._conversation = files, conversation
        self._mail: ChildMail | None = None
        self._unplaced: list[str] = []
        # A new object each time the child settles, and None while it works.
        self._settled: object | None = None
        # Set once it has answered.
        self._exit_timer: asyncio.TimerHandle | None = None
        self._last_errors = self._progress = b""
        self._spend_timer: asyncio.TimerHandle | None = None

    def on_start(self) -> None:
        self._runner.start()
        self._write_input()
        if not self._runner.has_events:
            self._child.write(b"")

    def on_output(self, channel: Channel, data: bytes) -> None:
        self._log.note_activity()
        if channel == "err":
            self._last_errors = (self._last_errors + data)[-600:]
            self._show(data)
        else:
            self._runner.feed(data)
            self._advance()

    def on_input(self, data: bytes) -> None:
        if data and self._has_answered:
            self._run.notes.append("input came after it had answered, and it did not see that")
        elif data:
            self._say(data.decode(errors="replace"), "steered")

    def _on_messages(self, messages: list[Message]) -> None:
        if self._is_working:
            self._unplaced += [message.id for message in messages]
            self._say("\n\n".join(message.text for message in messages), "told")

    def _say(self, text: str, verb: str) -> None:
        self._runner.show(f"< {verb}: {one_line(text, 200)}")
        self._runner.say(text)
        self._advance()

    def _show(self, data: bytes) -> None:
        if data:
            self._log.write(data)
            self._files.log(data)

    def _write_input(self) -> None:
        if data := self._runner.take_input():
            self._child.write(data)

    def _advance(self) -> None:
        runner = self._runner
        self._show(runner.take_progress())
        if not runner.has_events:
            return
        self._count_usage()
        if self._conversation and runner.conversation and runner.conversation_file:
            self._conversation.remember(Saved(runner.conversation, runner.conversation_file))
        if self._is_working:
            self._tend_mail()
        self._write_input()

    def _tend_mail(self) -> None:
        runner, worker = self._runner, self._run.worker
        if runner.has_called_tools and self._mail is None:  # Until then it can't have launched anything.
            self._mail = ChildMail(
                worker.broker, store.child_session(self._run.id), self._on_messages, self._on_checked
            )
        if self._mail and self._unplaced and not runner.unheard:
            for command in ack_commands(self._mail.caller, self._unplaced):
                worker.contact.send(command)
            self._unplaced = []
        if runner.settled and (runner.error or self._mail is None):
            self._accept_answer()
        elif self._mail and runner.settled != bool(self._settled):
            self._settled = object() if runner.settled else None
            self._mail.ask(self._settled)

    def _on_checked(self, mark: object, must_wait: bool) -> None:
        if not (mark is self._settled and self._is_working):
            return
        if must_wait:
            self._show(b"(waiting for its own tasks)\n")
        else:
            self._accept_answer()

    @property
    def _has_answered(self) -> bool:
        return self._exit_timer is not None

    @property
    def _is_working(self) -> bool:
        return not (self._has_answered or self._run.stopped or self._child.is_closed)

    def _count_usage(self) -> None:
        progress = msgspec.json.encode({"usage": self._runner.full_usage(), "denied": self._runner.denied or None})
        if progress != self._progress:
            self._progress = progress
            self._send_usage(self._runner.usage.cost)
        if stop := self._cost_stop():
            self._run.stop(stop)

    def _send_usage(self, cost: float | None) -> None:
        """Until Redis confirms it, even after the task has ended, so that an outage loses no cost."""
        if self._spend_timer:
            self._spend_timer.cancel()
        worker = self._run.worker
        timer = self._spend_timer = worker.loop.call_later(RETRY_SECONDS, self._send_usage, cost)

        def confirm(reply: object) -> None:
            if isinstance(reply, int):
                timer.cancel()

        worker.contact.send(
            store.spend(worker=worker.plan.name, id=self._run.id, progress=self._progress, cost=cost), confirm
        )

    def _cost_stop(self) -> Stop | None:
        limit, cost = self._plan.max_cost, self._runner.usage.cost
        if limit is None or cost is None or cost < limit - 1e-9:
            return None
        return Stop("killed", "task-system", f"the cost limit of ${limit:g} was reached: ${cost:g} spent")

    def _accept_answer(self) -> None:
        """Its events have decided the outcome. All that is left is for the program to exit."""
        self._exit_timer = self._run.worker.loop.call_later(_EXIT_SECONDS, self._run.stop, Stop("completed"))
        if self._is_worn_out():
            self._runner.forget()
        self._write_input()
        self._child.write(b"")

    def on_stop(self, stop: Stop, grace: float) -> tuple[Stop, float]:
        if self._has_answered and stop.reason != "lost":
            return Stop("completed"), 0.2
        if self._is_working:
            self._runner.interrupt()  # Quicker than the signal, so that no further model call is made.
            self._write_input()
        return stop, grace

    def _is_worn_out(self) -> bool:
        plan, runner = self._plan, self._runner
        return plan.saved and child_sessions.is_worn_out(plan.agent, runner.context_tokens, runner.context_window)

    def conclude(self, reason: Reason, ending: Ending) -> Reason:
        if self._child.pid:
            reason = self._judge(reason, ending)
        self._files.set_status(reason, ending.kill_origin, ending.error)
        if self._conversation and self._is_worn_out():
            self._conversation.delete()
        return reason

    def _judge(self, reason: Reason, ending: Ending) -> Reason:
        runner, stopped = self._runner, self._run.stopped
        answer, dropped = runner.output()
        if answer or self._has_answered or not stopped:  # Else its progress is the only partial output.
            ending.output, ending.dropped_bytes = answer, dropped
        ending.usage, ending.denied = runner.full_usage(), runner.denied or None
        if stopped and stopped.reason != "completed":
            return reason
        if stop := self._cost_stop():  # The program stopped by itself at the limit.
            ending.kill_origin, ending.error = stop.origin, stop.why
            return stop.reason
        if stopped:  # How we ended a program that had answered says nothing about its work.
            ending.exit_code = ending.signal = None
        if not runner.has_events:
            ending.error = None if reason == "completed" else self._how_it_exited("its command", ending)
        elif runner.error or not self._has_answered:
            ending.error = one_line(runner.error or self._how_it_exited(self._plan.runner, ending, early=True), 1000)
        return "failed" if ending.error else "completed"

    def _how_it_exited(self, what: str, ending: Ending, *, early: bool = False) -> str:
        how = f"was ended by signal {ending.signal}" if ending.signal else f"exited with code {ending.exit_code}"
        errors = one_line(self._last_errors.decode(errors="replace"), 600)
        return f"{what} {how}{' before it had finished' * early}" + (f": {errors}" if errors else "")

    def close(self) -> None:
        if self._exit_timer:
            self._exit_timer.cancel()
        if self._mail:
            self._mail.close()
        # Once it is given up, the session may be its next attempt's.
        is_given_up = self._run.state.retries and self._run.stopped and self._run.stopped.reason == "lost"
        if self._child.pid and not is_given_up:
            self._run.worker.contact.send(store.close_child_session(self._run.id))
