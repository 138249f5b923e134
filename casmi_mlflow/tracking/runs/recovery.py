"""Putting right what an outage or a kill left behind. Every command that uses the store does this first."""

from collections.abc import Iterator
from contextlib import contextmanager

from casmi_mlflow.runtime.files import locked, remove
from casmi_mlflow.runtime.messages import CasmiError, say, warn
from casmi_mlflow.runtime.processes import has_died
from casmi_mlflow.tracking.runs.recorder import (
    COMPLETE,
    ERROR,
    PENDING,
    PROCESS,
    Outbox,
    Recorder,
    waiting_for,
)
from casmi_mlflow.tracking.store import TrackingStore, is_outage, open_store


def recovered_store() -> TrackingStore:
    store = open_store()
    recover(store)
    return store


def recover(store: TrackingStore, refused_too: bool = False) -> list[str]:
    """Return the ids of the runs whose kept results were logged."""
    sent = _send_kept_results(store, refused_too) if PENDING.is_dir() else []
    for run in list(store.search(f"attributes.status = 'RUNNING' AND tags.`{PROCESS}` LIKE '%'")):
        if has_died(run.data.tags[PROCESS]):
            recorder = Recorder.of(store, run)
            if COMPLETE in run.data.tags:
                recorder.end("FINISHED")
            else:
                recorder.tags({ERROR: "its process ended without a word: it was killed, or it crashed"})
                recorder.end("KILLED")
    return sent


@contextmanager
def kept_first(recorder: Recorder) -> Iterator[None]:
    """Hold back what the block logs, and send it afterwards. The block must finish the run.

    From then on it is on disk, and outlasts a kill. If the store fails, ``recorder.outbox`` stays set.
    """
    box = Outbox(recorder.store.uri, recorder.run_id, recorder.experiment_id)
    with locked(PENDING):
        recorder.outbox, recorder.holds_back = box, True
        try:
            yield
        except Exception:
            remove(box.folder)
            raise
        finally:
            recorder.outbox, recorder.holds_back = None, False
        if not _send(box, recorder):
            recorder.outbox = box


def _send_kept_results(store: TrackingStore, refused_too: bool) -> list[str]:
    """A result that fails again stays, and does not stop the command."""
    sent = []
    with locked(PENDING):
        for box in waiting_for(store.uri):
            if box.refused and not refused_too:
                continue
            if (run := store.get(box.run_id)) is None:
                warn(
                    f"The result in {box.folder} is of a run that was deleted. Restore the run, or delete "
                    "that folder."
                )
            elif box.refused and COMPLETE in run.data.tags:  # a sweep that was finished by another command
                remove(box.folder)
            elif _send(box, Recorder.of(store, run)):
                if ERROR in run.data.tags and COMPLETE in store.get(box.run_id).data.tags:
                    store.client.delete_tag(box.run_id, ERROR)
                say(f"Logged the kept result of run {box.run_id}")
                sent.append(box.run_id)
    return sent


def _send(box: Outbox, recorder: Recorder) -> bool:
    try:
        while box.calls:
            name, arguments = box.calls[0]
            getattr(recorder, name)(*arguments or [box.artifacts])
            box.calls.pop(0)
            box.save()  # so that a second outage repeats nothing
    except CasmiError as error:
        box.refused = "" if is_outage(recorder.store, error.__cause__ or error) else str(error)
        box.save()
        warn(box.refusal if box.refused else f"{error} The result stays in {box.folder}.")
        return False
    remove(box.folder)
    return True
