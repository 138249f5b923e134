"""Putting right what an outage or a kill left behind. Every command that uses the store does this first."""

from casmi_mlflow.runtime.files import locked, remove
from casmi_mlflow.runtime.processes import has_died
from casmi_mlflow.runtime.progress import say, warn
from casmi_mlflow.tracking.runs import outbox
from casmi_mlflow.tracking.runs.recorder import COMPLETE, ERROR, PROCESS, Recorder
from casmi_mlflow.tracking.store import TrackingStore, open_store


def recovered_store() -> TrackingStore:
    store = open_store()
    recover(store)
    return store


def recover(store: TrackingStore) -> list[str]:
    """Return the ids of the runs whose kept results were logged."""
    sent = _send_kept_results(store) if outbox.FOLDER.is_dir() else []
    for run in list(store.search(f"attributes.status = 'RUNNING' AND tags.`{PROCESS}` LIKE '%'")):
        if has_died(run.data.tags[PROCESS]):
            recorder = Recorder.of(store, run)
            if COMPLETE in run.data.tags:
                recorder.end("FINISHED")
            else:
                recorder.tags({ERROR: "its process ended without a word: it was killed, or it crashed"})
                recorder.end("KILLED")
    return sent


def _send_kept_results(store: TrackingStore) -> list[str]:
    sent = []
    with locked(outbox.FOLDER):
        for box in outbox.waiting_for(store.uri):
            if (run := store.get(box.run_id)) is None:
                warn(
                    f"The result in {box.folder} is of a run that was deleted. Restore the run, or delete "
                    "that folder."
                )
                continue
            recorder = Recorder.of(store, run)
            while box.calls:
                name, arguments = box.calls.pop(0)
                getattr(recorder, name)(*arguments or [box.artifacts])
                box.save()  # so that a second outage repeats nothing
            remove(box.folder)
            say(f"Logged the result of run {box.run_id}, which was kept while the store was down")
            sent.append(box.run_id)
    return sent
