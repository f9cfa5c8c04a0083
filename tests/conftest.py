import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from abstain.cli.main import main
from abstain.config.slots import METHOD
from abstain.data.cache import data_folder

pytest_plugins = ["tests.trained"]
USERS_DATA = data_folder()
DEFERRING = [name for name in METHOD.builtin if name.startswith("defer_")]
ABSTAINING = [name for name in METHOD.builtin if name not in DEFERRING]
torch.set_num_threads(1)
gc.set_threshold(50_000)  # at the usual 700, collecting takes a twentieth of the tests' time


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, data folder and W&B login, and leaves no trace."""
    environment = dict(os.environ)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
        del os.environ[name]
    wandb_folders = ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    os.environ.update(
        dict.fromkeys(wandb_folders, str(tmp_path / ".wandb")),
        ABSTAIN_DATA=str(tmp_path / "data"),
        NETRC=str(tmp_path / ".netrc"),
        WANDB_MODE="disabled",
        WANDB_ERROR_REPORTING="false",
        WANDB_BASE_URL="http://127.0.0.1:9",
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        OMP_NUM_THREADS="1",
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    yield
    os.environ.clear()
    os.environ.update(environment)
    forget_modules(tmp_path)


@pytest.fixture
def wandb_on(isolated):
    import wandb  # here, since the tests that need a GPU also run where it is missing

    del os.environ["WANDB_MODE"]
    yield
    wandb.teardown()


def pytest_collection_modifyitems(items):
    """Start with the slow tests on real data. At the end, their minutes would leave a core idle."""
    items.sort(key=lambda x: not (x.get_closest_marker("slow") and "real_data" in x.fixturenames))


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("gpu")) and torch.cuda.device_count() < mark.args[0]:
        pytest.skip(f"needs CUDA GPUs: {mark.args[0]}")


def forget_modules(folder):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *phrases, status=2):
        """It ended with one message, which holds these phrases."""
        assert self.status == status, self.err
        assert not self.out
        assert "Traceback" not in self.err
        *before, message = self.err.splitlines()
        assert message.startswith("abstain: error: "), self.err
        assert not any("error" in line for line in before), self.err
        for phrase in phrases:
            assert phrase in message


@pytest.fixture
def cli(capsys, tmp_path):
    """Run a command in this process, importing the user's files anew as a new process would."""

    def run(command, *more):
        capsys.readouterr()  # What the test printed earlier is not this command's output.
        path = list(sys.path)
        with warnings.catch_warnings():
            status = main([*command.split(), *map(str, more)])
        sys.path[:] = path
        forget_modules(tmp_path)
        return Outcome(status, *capsys.readouterr())

    return run


def command_line(command):
    return [sys.executable, "-B", "-m", "abstain", *command.split()]


def in_process_of_its_own(command):
    done = subprocess.run(
        command_line(command), capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def start_and_await(command, epochs):
    """Return the running process, once the run in broken/ has trained so many epochs."""
    process = subprocess.Popen(
        command_line(f"{command} --run_dir broken"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell that runs the tests in the background has told them to ignore SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    metrics = Path("broken/metrics.csv")
    while not (metrics.exists() and metrics.read_text().count("\n") > epochs):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    return process


def result_of(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_numbers(one, other):
    for name in ("metrics.csv", "model/weights.safetensors", "outputs/test.safetensors"):
        assert (Path(one) / name).read_bytes() == (Path(other) / name).read_bytes(), name
    for key in ("val", "test", "epochs", "selected_epochs"):
        assert result_of(one)[key] == result_of(other)[key]


@pytest.fixture
def real_data():
    """Use the user's data folder, or skip where it lacks the data set."""

    def use(*folders):
        if not any((USERS_DATA / folder).is_dir() for folder in folders):
            pytest.skip(f"{folders[0]} is not in {USERS_DATA}; see docs/data.md")
        os.environ["ABSTAIN_DATA"] = str(USERS_DATA)
        return USERS_DATA

    return use


@pytest.fixture
def server():
    """A loopback server. `pages` maps a path to bytes, or to a function of the request handler."""
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            page = httpd.pages.get(self.path)
            if callable(page):
                page(self)
            elif page is None:
                self.send_error(404)
            else:
                self.reply(page)

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.do_GET()

        do_PUT = do_POST  # noqa: N815

        def reply(self, body, length=None):
            self.send_response(200)
            self.send_header("Content-Length", length or len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    httpd = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.pages, httpd.requests = {}, []
    httpd.url = f"http://127.0.0.1:{httpd.server_port}"
    httpd.hang = lambda request: released.wait(300)
    threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
    yield httpd
    released.set()
    httpd.shutdown()
    httpd.server_close()
