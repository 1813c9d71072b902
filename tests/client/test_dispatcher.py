"""How the last requests of a closed loop are shared out. The workers' side of each exchange is written by hand."""

from types import SimpleNamespace

from tokendyno.client.request_writer import Draw
from tokendyno.client.workers.dispatcher import AsNeeded
from tokendyno.client.workers.messages import NoMore, Recall, Report
from tokendyno.client.workers.peer import Peer


def peer_with(inbox):
    link = SimpleNamespace(sending=False, send=lambda message: inbox.append(message) or 100)
    return Peer(SimpleNamespace(link=link), 1, lambda _: None)


def test_two_idle_workers_both_get_requests_from_a_slow_one_without_asking_twice():
    inboxes = [slow_inbox := [], [], []]
    slow, *idle = workers = list(map(peer_with, inboxes))
    dispatcher = AsNeeded((Draw(number, None, 0, None, None) for number in range(30)), workers, of_sessions=False)
    dispatcher.start()
    (given,) = slow_inbox

    def hear(worker, **news):
        dispatcher.note(worker, report := Report(**news))
        worker.report = report

    for worker in idle:
        hear(worker, taken=10, idle_slots=1)
    dispatcher.dispatch(0)
    assert slow_inbox[1:] == [Recall(5)]  # half of its ten, and one question at a time
    hear(slow, taken=5, returned=given.draws[5:])
    dispatcher.dispatch(0)
    assert slow_inbox[2:] == [Recall(2)]
    hear(slow, taken=7, returned=given.draws[3:5])
    assert [worker.waiting for worker in idle] == [5, 2]

    for worker in workers:
        hear(worker, taken=worker.assigned)
    dispatcher.dispatch(0)
    assert [type(inbox[-1]) for inbox in inboxes] == [NoMore] * 3
