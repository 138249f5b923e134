import os
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CASMI_TEST_DATA"):
        pytest.skip("set CASMI_TEST_DATA to the folder of real data")
    return Path(os.environ["CASMI_TEST_DATA"]).resolve()
