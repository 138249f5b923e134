"""What a method costs, on planted amounts of CPU time. Work from the cache counts as when it was done."""

import sys
import time
import uuid
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from casmi_mlflow import Scorer, Traits
from casmi_mlflow.runtime.compute import Compute
from casmi_mlflow.runtime.cost import metered
from casmi_mlflow.runtime.processes import call_guarded
from tests.support import write

BURN = "import time\nwhile time.process_time() < 0.3: pass"


def burn(_shared, seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


@dataclass
class PutsOffTraining(Scorer):
    """Its training takes 0.3 s, at the first query, and its search 2 ms for each."""

    tag: str
    traits = Traits(deterministic=True)

    def fit(self, training):
        self._train = partial(training.cached, partial(burn, None, 0.3), tag=self.tag)
        self._memo = training.memo(burn, tag=self.tag)

    def score_batch(self, queries, candidates):
        self._memo.fetch(queries, self._search)
        return [np.zeros(len(own)) for own in candidates]

    def _search(self, queries):
        self._train()
        return [burn(None, 0.002) for _ in queries]


def test_cached_steps_and_memos_cost_what_they_did_when_they_were_made(small_demo):
    scorer = PutsOffTraining(uuid.uuid4().hex)
    for _ in ("made", "cached"):
        cost = small_demo.deciding_only("checks.batch_sample=1", scorer=scorer).info.cost
        assert 0.3 <= cost.fit_seconds < 0.55 and 0.002 <= cost.query_seconds < 0.004


@pytest.mark.slow
def test_a_cached_launch_costs_what_it_did(small_demo, tmp_path):
    rows = "ids = dict.fromkeys(line.split(',')[0] for line in list(open(sys.argv[1]))[1:])"
    answer = "open(sys.argv[2], 'w').write('molecule_id,smiles\\n' + ''.join(f'{i},C\\n' for i in ids))"
    write(script := tmp_path / "rank.py", f"import sys  # {uuid.uuid4()}", rows, answer)
    lines = {
        "fit": [sys.executable, "-c", BURN],
        "answer": [sys.executable, script, "{candidates}", "{out}", "{test}"],
    }
    settings = {"scorer": lines | {"files": [script], "format": "mgf"}}
    made, cached = (small_demo.deciding_only("scorer=command", **settings).info.cost for _ in range(2))
    assert made.fit_seconds >= 0.29 and cached.fit_seconds == pytest.approx(made.fit_seconds, abs=0.1)


@pytest.mark.parametrize("threads", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_workers_count_once_and_their_start_does_not(threads):
    with metered() as spent:
        list(Compute(workers=2).map(burn, None, [0.1] * 4, "", threads=threads))
    assert spent.seconds == pytest.approx(0.4, abs=0.1)


@pytest.mark.slow
def test_a_programs_time_and_memory_count():
    with metered() as idle:
        pass
    with metered() as spent:
        call_guarded([sys.executable, "-c", f"held = b'x' * 200_000_000\n{BURN}\ntime.sleep(1.5)"])
    assert spent.seconds >= 0.29 and spent.megabytes > idle.megabytes + 190
