"""Opening MLflow's UI on a study's runs."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Callable
from pathlib import Path

from orchestrator.common.errors import InputError
from orchestrator.common.escaping import without_secrets
from orchestrator.tracking import location
from orchestrator.tracking.location import follow_folder

HOST = "127.0.0.1"
START_TIMEOUT = 120


def open_ui(out: Path, port: int | None, browser: bool, say: Callable[[str], None]) -> None:
    """Serves the study's own database until interrupted; for a server, only gives the address."""
    state = location.read_state(out)
    if not state or not (state["server"] or (out / location.DATABASE).exists()):
        raise InputError(f"{out} has no MLflow runs. Give the output folder of `orchestrator run`.")
    query = f"workflowType=machine_learning&viewStateShareKey={state['view']}"
    page = f"#/experiments/{state['experiment']}/runs?{query}"

    def show(base: str) -> None:
        say(f"{base}/{page}")
        if browser:
            webbrowser.open(f"{base}/{page}")

    if (state["server"] or "").startswith("http"):
        show(state["server"].rstrip("/"))
        return
    if state["server"]:
        backend = location.server_uri() or state["server"]
    else:
        backend = location.database_uri(out.resolve() / location.DATABASE)
        try:
            follow_folder(out.resolve())
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use {out / location.DATABASE} ({error}). If the folder is read-only, open "
                "a copy; if the file is damaged, `orchestrator report` makes it again."
            ) from None
    port = _free_port(port)
    command = [sys.executable, "-P", "-m", "orchestrator.tracking.server", HOST, str(port)]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command,
            env=os.environ | location.NO_OUTSIDE_CALLS | {"MLFLOW_BACKEND_STORE_URI": backend},
            cwd=out,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            if _came_up(server, port):
                show(f"http://{HOST}:{port}")
                server.wait()
            log.seek(0)
            raise InputError(f"MLflow's UI ended:\n{without_secrets(log.read()[-2000:])}")
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGTERM)
                server.wait()


def _free_port(wanted: int | None) -> int:
    for port in (5000, 0) if wanted is None else (wanted,):
        try:
            with socket.create_server((HOST, port)) as probe:
                return probe.getsockname()[1]
        except OSError:
            continue
    raise InputError(f"Port {wanted} is taken. Choose another with --port.")


def _came_up(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_TIMEOUT
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return True
        time.sleep(0.2)
    return False
