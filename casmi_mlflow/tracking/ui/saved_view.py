"""A ranked table of runs, in the form in which MLflow's UI saves a view: as a tag of the experiment."""

import json

from casmi_mlflow.tracking.ui.descriptions import TITLE_TAG, view_key
from casmi_mlflow.tracking.ui.headline import headline_names

#: MLflow keeps a browser's columns in the browser, where no link can set them.
KEEPING_COLUMNS = 'To keep the table\'s columns after Back or a reload, press "Override saved view" once.'
_SHOWN_TAGS = (TITLE_TAG, "casmi.verdict", "casmi.reasons", "casmi.baseline_name")


def saved_view(split: str, kind: str, deciding: str) -> tuple[str, str]:
    """The tag's name and value, for the finished runs of one kind on a split or test set."""
    metrics = [f"metrics.`{name}`" for name in headline_names(deciding)]
    tags = [f"tags.`{name}`" for name in _SHOWN_TAGS if kind == "evaluation"]
    columns = [metrics[0], *tags, *metrics[1:]]
    view = {
        "searchFilter": " AND ".join(
            [
                f"tags.`casmi.split` = '{split}'",
                f"tags.`casmi.kind` = '{kind}'",
                "attributes.status = 'FINISHED'",
            ]
        ),
        "orderByKey": metrics[0],
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
    }
    return f"mlflow.sharedViewState.{view_key(split)}", json.dumps(view)
