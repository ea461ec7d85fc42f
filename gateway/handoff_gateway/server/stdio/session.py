"""A wrapped server's life: its start, its three streams, signals and its exit."""

import asyncio
import contextlib
import signal
import subprocess
import sys
from dataclasses import replace

from handoff_filters import Redactor
from handoff_filters.engine import explain_failure
from handoff_filters.messages import Guard, Policy, Problem, StreamAborted
from handoff_gateway.core.observer import logger
from handoff_gateway.core.scheduler import Scheduler
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.pump import Pump
from handoff_gateway.server.stdio.lane import Lane, LaneObserver
from handoff_gateway.server.stdio.pipes import Reader, Writer, in_thread

_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_EXIT_WAIT_S = 2.0
_SCAN_MEMORY = 2**30  # Each direction scans one line at a time, so neither need wait.


class Session:
    """Stands between this process's client and a server that was started with three pipes."""

    def __init__(self, server: "subprocess.Popen[bytes]", policy: Policy, scan: str) -> None:
        assert server.stdin and server.stdout and server.stderr
        self._server, self._policy, self._scan = server, policy, scan
        self._exited = in_thread(server.wait)
        self._scheduler = Scheduler(_SCAN_MEMORY)
        self._errors = Reader(server.stderr.fileno(), self._exited)
        self._requests = self._lane(
            "requests", Reader(sys.stdin.fileno()), Writer(server.stdin.fileno())
        )
        self._responses = self._lane(
            "responses", Reader(server.stdout.fileno(), self._exited), Writer(sys.stdout.fileno())
        )
        self._requests.back, self._responses.back = self._responses, self._requests
        self._has_failed = False

    async def run(self) -> int:
        """Relay until the server exits. Gives its exit code, or minus the signal that ended it."""
        for number in filter(None, (getattr(signal, name, None) for name in _SIGNALS)):
            with contextlib.suppress(NotImplementedError):  # Windows signals the whole console.
                asyncio.get_running_loop().add_signal_handler(
                    number, self._server.send_signal, number
                )
        errors = asyncio.create_task(_copy_errors(self._errors, self._policy.redactor))
        sending, receiving = self._pump(self._requests), self._pump(self._responses)
        sending.opposite, receiving.opposite = receiving, sending
        requests = asyncio.create_task(self._carry_requests(sending))
        try:
            await self._carry(receiving)
            await asyncio.wait((self._exited,), timeout=_EXIT_WAIT_S)
            await self._requests.fail_all(Problem(Code.UPSTREAM_CUT_OFF, self._why_ended(), 502))
            self._requests.writer.close()
            self._responses.writer.close()
            code = await self._exited
            await asyncio.wait((errors,), timeout=_EXIT_WAIT_S)
        finally:
            requests.cancel()
            self._server.kill()
            for lane in (self._requests, self._responses):
                lane.stop()
                lane.observer.log_unscanned()
        return 1 if self._has_failed else code

    def _lane(self, direction: str, reader: Reader, writer: Writer) -> Lane:
        observer = LaneObserver(direction, self._policy.on_risk)
        # The lane blocks single messages, where the guard would end the session.
        policy = replace(self._policy, observer=observer, direction=direction, on_risk="redact")
        changes = self._scan in ("both", direction) and self._policy.on_risk != "observe"
        return Lane(reader, writer, policy, observer, changes)

    async def _carry_requests(self, pump: Pump) -> None:
        try:
            await self._carry(pump)
        finally:
            self._requests.writer.close()

    def _pump(self, lane: Lane) -> Pump:
        scans = self._scan in ("both", lane.policy.direction)
        enforces = scans and self._policy.on_risk != "observe"
        guard, scheduler = Guard(lane.policy), self._scheduler
        return Pump(guard, None, lane, lane, scheduler=scheduler, scans=scans, enforces=enforces)

    async def _carry(self, pump: Pump) -> None:
        try:
            await pump.run()
        except StreamAborted as aborted:
            await self._abort(aborted.problem)
        except (TimeoutError, ValueError) as error:
            await self._abort(Problem(*explain_failure(error), 500))

    async def _abort(self, problem: Problem) -> None:
        """A scanner that has failed has lost its place, so the session cannot go on."""
        logger.error("%s: %s", problem.code, problem.message)
        self._has_failed = True
        await self._requests.fail_all(problem)
        self._server.terminate()
        asyncio.get_running_loop().call_later(_EXIT_WAIT_S, self._server.kill)

    def _why_ended(self) -> str:
        code = self._server.returncode
        if code is None:
            return "the server closed its output before it answered"
        how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
        return f"the server {how} before it answered"


async def _copy_errors(reader: Reader, redactor: Redactor) -> None:
    stream, writer = redactor.byte_stream(), Writer(sys.stderr.fileno())
    try:
        while chunk := await reader.read():
            await writer.write(stream.feed(chunk))
        await writer.write(stream.close())
    except (TimeoutError, ValueError) as error:
        logger.error("the rest of standard error is dropped: %s", explain_failure(error)[1])
        while await reader.read():  # Or the server would block on a full pipe.
            pass
