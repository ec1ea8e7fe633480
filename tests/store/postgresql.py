"""A temporary PostgreSQL server on loopback, started on first use and stopped at exit."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import pytest


@cache
def get_psql_command():
    """Return the command that runs a script from standard input and prints CSV."""
    # Debian keeps the server's programs off PATH.
    pg_ctl = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=shutil.which("pg_ctl"))
    if pg_ctl is None:
        pytest.skip("the PostgreSQL server is not installed")
    programs = Path(pg_ctl).resolve().parent
    directory = Path(tempfile.mkdtemp(prefix="secateur-postgresql-"))
    atexit.register(shutil.rmtree, directory)
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    if user:
        shutil.chown(directory, user)
    run = partial(subprocess.run, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    settings = ["--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C.UTF-8"]
    run([programs / "initdb", "--no-sync", *settings, "data"])
    server_options = f"-h 127.0.0.1 -p {port} -k '' -c jit=off"
    run([programs / "pg_ctl", "start", "-D", "data", "-l", "log", "-o", server_options])
    atexit.register(run, [programs / "pg_ctl", "stop", "-D", "data", "-m", "immediate"])
    address = f"postgresql://test@127.0.0.1:{port}/postgres?client_encoding=UTF8"
    return [programs / "psql", "--no-psqlrc", "--quiet", "--csv", "--set=ON_ERROR_STOP=1", address]
