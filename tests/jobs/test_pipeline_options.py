"""A resume and a retry use what `-r`, `-s`, `-e` and `-t` gave the run, and none of it gives a secret away."""

import pytest
from support.cli import fanfold

FILES = {
    "prod.env": "ACCESS=first-key\nPLUS=100\n",
    "more.yaml": "processor_resources: [{label: add, mapping: 'root = this + ${PLUS}'}]",
    "ask.yaml": """
name: ask
type: processor
fields: [{name: url, type: string}, {name: who, type: string}, {name: password, type: string}]
mapping: |
  root.http = {"url": this.url, "retries": 0}
  root.http.headers = {"Authorization": "Bearer " + this.who, "X-Api-Key": this.password}
""",
}
FLOW = "pipeline: {threads: 1, processors: [ask: {url: nowhere, who: '${ACCESS}', password: ''}, resource: add]}"
FIELD = "pipeline.processors.0.ask"


@pytest.fixture
def run(space, service):
    """The service refuses the record 2 at first, and quotes the credentials."""

    def respond(request):
        refuses = request.json() == 2 and not space.is_fixed
        return (
            (422, [request.headers["Authorization"], request.headers["X-Api-Key"]])
            if refuses
            else (200, request.json())
        )

    def command(*more, password="hunter2"):
        options = ["-r", "more.yaml", "-t", "ask.yaml", "-e", "prod.env", "--set", f"{FIELD}.url={service.url}"]
        options += ["--set", f"{FIELD}.password={password}"]
        return space.run(FLOW, [1, 2, 3], *options, *more, cwd=space.folder)

    service.respond, space.is_fixed = respond, False
    for name, text in FILES.items():
        (space.folder / name).write_text(text)
    return command


def change(space, name, old, new):
    (space.folder / name).write_text(FILES[name].replace(old, new))


def test_a_retry_has_them_all_and_a_rotated_credential(run, space, service, fanfold_home):
    done = run()
    shown = done.stderr + fanfold("runs", "failures").stdout + fanfold("runs", "show", "--json").stdout
    stored = b"".join(path.read_bytes() for path in fanfold_home.rglob("*") if path.is_file())
    assert done.returncode == 3 and "Bearer" in shown
    assert not any(secret in shown or secret.encode() in stored for secret in ("first-key", "hunter2"))
    change(space, "prod.env", "first-key", "second-key")
    space.is_fixed = True
    assert space.retry().returncode == 0 and sorted(space.results()) == [101, 102, 103]
    headers = service.requests[-1].headers
    assert (headers["Authorization"], headers["X-Api-Key"]) == ("Bearer second-key", "hunter2")


def test_a_retry_can_set_a_field_anew(run, space, service):
    run()
    space.is_fixed = True
    assert space.retry("-s", f"{FIELD}.password=hunter3").returncode == 0
    assert service.requests[-1].headers["X-Api-Key"] == "hunter3"


@pytest.fixture
def stopped(space, service, run):
    """Fifty refusals stop a run with its items pending. Gives its command."""
    service.respond = lambda request: (200, request.json()) if space.is_fixed else (401, {})
    command = space.prepare(FLOW, range(60))
    command += ["-r", "more.yaml", "-t", "ask.yaml", "-e", "prod.env", "--set", f"{FIELD}.url={service.url}"]
    assert fanfold(*command, "--set", f"{FIELD}.password=hunter2", cwd=space.folder).returncode == 1
    space.is_fixed = True
    return command


def test_a_resume_keeps_the_settings_and_takes_new_credentials(stopped, space, service):
    (space.folder / "prod.env").write_text("ACCESS=second-key\nPLUS=0\n")
    assert space.resume().returncode == 0 and space.results() == list(range(100, 160))
    assert service.requests[-1].headers["Authorization"] == "Bearer second-key"


def test_the_same_command_may_have_another_password_and_log_level(stopped, space, service):
    more = ("--set", f"{FIELD}.password=hunter3", "--log.level", "debug", "--resume")
    done = fanfold(*stopped, *more, cwd=space.folder)
    assert "carrying on run" in done.stderr and space.results() == list(range(100, 160))
    assert service.requests[-1].headers["X-Api-Key"] == "hunter3"


@pytest.mark.parametrize(("name", "old", "new"), [("more.yaml", "+", "-"), ("ask.yaml", "0", "1")])
def test_a_resume_is_refused_if_a_file_has_changed(stopped, space, name, old, new):
    change(space, name, old, new)
    done = space.resume()
    assert done.returncode == 2 and f"{name} has changed" in done.stderr
