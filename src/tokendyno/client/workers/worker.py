"""A worker process. It builds its share of a point's requests, sends them, and returns batches of samples."""

import pickle
import resource
import socket
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from tokendyno.client.prefetch import LONGEST_HEAD_START_S
from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.link import Link, WorkerLost
from tokendyno.client.workers.messages import Clocks, Done, Draws, Failed, Ping, UseCounter, WorkerJob
from tokendyno.client.workers.request_queue import RequestQueue
from tokendyno.core.errors import TokendynoError
from tokendyno.wire.route import tls_context
from tokendyno.wire.streams import Replica
from tokendyno.workload.source import PromptWriter


def _with_tls(job: WorkerJob) -> list[Replica]:
    secure = any(replica.route.url.scheme == "https" for replica in job.replicas)
    tls = tls_context(None, job.tls.insecure, job.tls.ca_text) if secure else None
    return [
        replica._replace(route=replace(replica.route, tls=tls if replica.route.url.scheme == "https" else None))
        for replica in job.replicas
    ]


def _work(job: WorkerJob, link: Link, draws: list[Draw], tokens: PromptWriter) -> Done:
    job = job._replace(replicas=_with_tls(job))
    with closing(RequestQueue(draws, partial(job.writer.request, tokens=tokens), job.streams)) as queue:
        queue.wait_for_head_start(LONGEST_HEAD_START_S)
        if queue.error:
            raise queue.error
        outcome = job.make_loop(job, queue).run_for(link, queue, job)
    return Done(outcome.client, outcome.stop)


def serve(link: Link) -> None:
    """Until the coordinator goes. What it still says of a job that has ended is dropped at the next ping."""
    first_draws: list[Draw] = []
    with suppress(WorkerLost):
        while True:
            match link.next():
                case Ping():
                    first_draws = []
                    link.send(Clocks(time.monotonic_ns(), time.time_ns()))
                case UseCounter(pickled):
                    tokens = pickle.loads(pickled)
                case Draws(draws):
                    first_draws += draws
                case WorkerJob() as job:
                    try:
                        link.send(_work(job, link, first_draws, tokens))
                    except TokendynoError as error:
                        link.send(Failed(error))


if __name__ == "__main__":
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    serve(Link(socket.socket(fileno=int(sys.argv[1]))))
