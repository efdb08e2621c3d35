"""Open sessions. Their state lies in one worker alone, and is lost with it."""

from __future__ import annotations

from .clients import check_wanted
from .kept_open import KeptOpen, Opened
from .service_errors import writing
from .store.layout import new_id
from .workers.rpc import Task, task
from .workers.tasks import sessions


class Sessions(KeptOpen[Opened]):
    noun = "session"

    async def open(self, plan_id: str, fallback: bool) -> tuple[str, bytes]:
        """Gives its id and its description."""
        self.check_capacity()
        session = Opened(new_id(), plan_id)
        self._open[session.id] = session
        try:
            with writing():
                self._layout.execution_inputs(session.id).write_text(str(int(fallback)))
            described = await self.reset(session.id)
            # Nobody would know its id, and so nobody would delete it.
            check_wanted()
            return session.id, described
        except BaseException:
            self._drop(session)
            raise

    async def reset(self, session_id: str) -> bytes:
        plan_id = self._find(session_id).plan_id
        return await self.perform(session_id, task(sessions.start, session_id, plan_id))

    async def perform(self, session_id: str, work: Task[bytes]) -> bytes:
        """It goes on if its client leaves: stopping it would end all the worker's sessions."""
        session = self._find(session_id)
        async with self._its_worker(session) as worker:
            try:
                return await worker.perform(work, self._runners.seconds, stop=False)
            finally:
                if worker.alive and session.id in self._open:
                    worker.holds.add(session.id)
