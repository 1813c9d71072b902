"""The load generator that uses several processes, and what they need to build a point's requests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec.structs import replace as changed

from tokendyno.client.generator import LoadJob, PreparedLoad
from tokendyno.client.request_factory import RequestFactory
from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.coordinator import Coordinator, SharedPoint
from tokendyno.client.workers.dispatcher import AsNeeded, InTurn
from tokendyno.client.workers.loops import WorkerClosedLoop, WorkerOpenLoop
from tokendyno.client.workers.messages import TlsSettings, WorkerJob
from tokendyno.client.workers.pool import WorkerPool
from tokendyno.workload.source import Conversation, MediaSource, PromptWriter, SessionSource
from tokendyno.workload.tokenizer import Tokenizer


@dataclass(frozen=True)
class OnWorkers:
    pool: WorkerPool
    count: int
    factory: RequestFactory

    def prepare(self, job: LoadJob) -> PreparedLoad:
        coordinator = Coordinator(self.pool, self.count, self.shared_point(job))
        coordinator.prepare()
        return coordinator

    def shared_point(self, job: LoadJob) -> SharedPoint:
        plan, spec, counter = job.plan, job.plan.spec, self.factory.token_counter
        writer = self.factory.writer(plan)
        draws = self._draws(job)
        needs_tokenizer = self.factory.needs_tokenizer(plan.source)
        is_local = isinstance(counter.tokenizer, Tokenizer)
        asks_server = not is_local and (counter.tokenizer or counter.prompts.counts_each)
        if needs_tokenizer and asks_server:
            # Another host may not reach the server's /tokenize, so the text is written here.
            draws = (changed(draw, spec=plan.source.render(draw.spec, counter)) for draw in draws)
            writer = replace(writer, render=_already_written)
        worker_job = WorkerJob(
            make_loop=WorkerOpenLoop.of if spec.is_open_loop else WorkerClosedLoop.of,
            writer=writer,
            replicas=[each._replace(route=replace(each.route, tls=None)) for each in job.replicas],
            tls=TlsSettings(self._ca_text(job), self.factory.settings.insecure),
            rules=job.rules,
            batch_rules=job.store.rules if job.store else None,
            streams=job.streams,
            duration_s=spec.duration_s,
            cap=spec.load.concurrency if spec.is_open_loop else None,
            most_streams=job.most_streams,
        )
        return SharedPoint(
            job=worker_job,
            draws=draws,
            dispatcher_type=InTurn if spec.is_open_loop else AsNeeded,
            of_sessions=isinstance(plan.source, SessionSource),
            token_counter=counter if is_local else counter.without_server(),
            needs_tokenizer=needs_tokenizer,
            store=job.store,
        )

    def _draws(self, job: LoadJob) -> Iterator[Draw]:
        source, draws = job.plan.source, self.factory.draws(job.plan)
        if self.pool.remote and isinstance(source, MediaSource):
            return (changed(draw, spec=source.with_files_read(draw.spec)) for draw in draws)
        return draws

    def _ca_text(self, job: LoadJob) -> str | None:
        """A worker on another host does not have the file."""
        ca_cert = self.factory.settings.ca_cert
        if not ca_cert or not any(replica.route.tls for replica in job.replicas):
            return None
        return Path(ca_cert).read_text(encoding="ascii", errors="ignore")


def _already_written(conversation: Conversation, _: PromptWriter) -> Conversation:
    return conversation
