"""`python -m casmi_mlflow`, which is also how `mlflow run` starts a command."""

import sys
from importlib.util import find_spec

if __name__ == "__main__":
    if not all(map(find_spec, ("click", "hydra", "lazy_loader", "rdkit"))):
        sys.exit(
            f"Error: casmi-mlflow's dependencies are not installed for {sys.executable}. Install the project "
            "(`pip install URL_OR_FOLDER`) and run that environment's `mlflow run`. If it is installed "
            "already, add --env-manager local."
        )
    from casmi_mlflow.cli import main
    from casmi_mlflow.tracking.runner import enter_callers_folder

    enter_callers_folder()
    main()
