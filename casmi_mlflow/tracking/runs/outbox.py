"""What a run could not log to its store, kept in the working folder until it can."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from casmi_mlflow.runtime.files import RUNS, read_json, require_format, write_json
from casmi_mlflow.runtime.masking import without_password

FORMAT = 4
FOLDER = RUNS / "pending"
_CALLS = "calls.json"


@dataclass
class Outbox:
    """``calls`` holds the name and the arguments of each call to a `Recorder` that is still to be made.

    ``refused`` says why the store would not take them. Those are sent again only when the user asks.
    """

    store: str
    run_id: str
    experiment_id: str
    calls: list[Any] = field(default_factory=list)
    refused: str = ""

    @property
    def folder(self) -> Path:
        return FOLDER / self.run_id

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def refusal(self) -> str:
        return f"{self.refused} The result is kept in {self.folder}. Once that is mended, run `casmi sync`."

    def add(self, name: str, arguments: list[Any]) -> None:
        if name == "artifacts":
            shutil.copytree(arguments[0], self.artifacts, dirs_exist_ok=True)
            arguments = []
        self.calls.append([name, arguments])

    def save(self) -> None:
        about = {
            "store": without_password(self.store),
            "run_id": self.run_id,
            "experiment_id": self.experiment_id,
            "refused": self.refused,
        }
        write_json(self.folder / _CALLS, {"format": FORMAT, **about, "calls": self.calls})


def waiting_for(store: str) -> list[Outbox]:
    boxes = []
    for path in sorted(FOLDER.glob(f"*/{_CALLS}")):
        content = read_json(path)
        require_format(content.pop("format"), FORMAT, f"The result in {path.parent}")
        boxes.append(Outbox(**content))
    return [box for box in boxes if box.store == without_password(store)]
