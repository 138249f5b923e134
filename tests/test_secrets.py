"""Every secret here is made up."""

import json
from pathlib import Path

import pytest

from casmi_mlflow import compare, reproduce, verify_ledger
from casmi_mlflow.config.composition import configure
from casmi_mlflow.config.stored import missing_secrets, stored_request
from casmi_mlflow.runtime import masking
from casmi_mlflow.runtime.masking import masked, masked_file, masked_override, masked_tree
from tests.support import artifacts, git, write, write_scorer

SECRET = "made-up-4f9a"


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered_values", set())
    monkeypatch.setattr(masking, "_remembered_variables", set())


@pytest.mark.parametrize(
    "form",
    [
        "rank --password X --out {out}",
        "rank --api-key=X",
        "rank --db-password 'X'",
        "[rank, --accessToken, X]",
        "env HF_TOKEN=X rank",
        "https://X@host/path",
        "https://X:@host",
        "https://host/?a=1&access_token=X&b=2",
        "curl -H 'Authorization: Bearer X'",
        "curl -H 'X-Api-Key: X'",
    ],
)
def test_a_secret_is_known_by_where_it_stands(form):
    before, _, after = form.rpartition("X")
    assert masked(before + SECRET + after) == f"{before}***{after}" == masked(f"{before}***{after}")


@pytest.mark.parametrize("key", ["aws_secret_access_key", "clientSecret", "headers.Authorization"])
def test_a_secret_is_known_by_its_setting(key):
    assert masked_tree({key: SECRET}) == {key: "***"}
    for override in (f"+scorer.{key}={SECRET}", f"+scorer.login={{{key}:{SECRET}}}"):
        assert SECRET not in masked_override(override)


def test_what_only_looks_like_a_secret_stays(monkeypatch):
    monkeypatch.setenv("PWD", "/data/project")
    monkeypatch.setenv("POSTGRES_PASSWORD", "mlflow")
    config = {
        "pad_token": "<pad>",
        "max_token": 512,
        "use_token": True,
        "key": "RYYVLZVUVIJVGH",
        "smiles": "C[C@H](N)C(=O)O",
        "answer": "rank --token {params.token} --use-token --out {out} /data/project/mlflow.db",
        "storage": "postgresql://user@db/studies",
    }
    assert masked_tree(config) == config
    source = b'token = tokens[0]\nrank(token=self.token)\nadd_argument("--token", help="a-token")  # \xe9\r\n'
    assert masked_file(source, is_python=True) == source


@pytest.mark.parametrize(
    "line", ['API_KEY = "X"', 'run(["rank", "--password", "X"])', 'get("https://X@host")', "{'token': 'X'}"]
)
def test_a_secret_in_source_is_masked(line):
    assert masked_file(line.replace("X", SECRET).encode(), True) == line.replace("X", "***").encode()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("MY_TOKEN", "${oc.env:MY_TOKEN}"),
        ("MY_TOKEN", "https://${oc.env:MY_TOKEN}@host"),
        ("LOGIN", "rank --password ${oc.env:LOGIN}"),
    ],
)
def test_a_stored_config_names_the_variable(project, monkeypatch, variable, value):
    monkeypatch.setenv(variable, SECRET)
    write("mine.yaml", json.dumps({"_target_": "mine.score", "login": value}))
    request = configure(["scorer=mine.yaml"])
    stored = request.logged_tree()
    assert stored["scorer"]["login"] == value and masked_tree(stored) == stored
    assert masked(f"logged in with {SECRET}.") == "logged in with ***."
    assert stored_request(stored, []).config.scorer == request.config.scorer
    monkeypatch.delenv(variable)
    (missing,) = missing_secrets(stored_request(stored, []).config.scorer)
    assert f"Set the environment variable {variable}" in missing


def test_a_program_that_prints_its_password_does_not_give_it_away():
    configure(["scorer=command", f"scorer.answer=rank --password {SECRET} {{test}} {{out}}"])
    assert masked(f"argv: ['{SECRET}']") == "argv: ['***']"


@pytest.mark.slow
def test_no_secret_is_written_and_the_run_reproduces(small_demo, project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", f"{SECRET}-variable")
    files = {".env": "LOGIN={}-file", "notes.yaml": "password: {}-patch"}
    for name in files:
        write(name, "")
    git("init")
    git("add", *files)
    git("commit", "-m", "start")
    for name, line in files.items():
        write(name, line.format(SECRET))
    scorer = write_scorer(
        f'API_KEY = "{SECRET}-source"\n'
        "def score(query, candidates, login, **others):\n"
        "    assert login.endswith('-variable')\n"
        "    return candidates.masses\n",
        login="${oc.env:MY_TOKEN}",
    )
    first = small_demo.run(scorer)
    more = {"+scorer.aws_secret_access_key": f"{SECRET}-key", "+scorer.options": f"--api-key={SECRET}-flag"}
    compare(first, small_demo.run(scorer, **more))
    written = [Path("mlflow.db"), *(path for path in Path("runs").rglob("*") if path.is_file())]
    assert [path for path in written if SECRET.encode() in path.read_bytes()] == []
    assert "+password: ***" in (artifacts(first.run_id) / "changes.patch").read_text(encoding="utf-8")
    assert verify_ledger()["ok"]
    again = reproduce(first, f"cache_dir={small_demo.cache}", trust=True)
    assert again["reproduced"] and not [note for note in again["differences"] if "patch" in note]
