"""Builds, starts and stops what is measured."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORK = Path(os.environ.get("BENCH_DIR", ROOT / "target/bench")).resolve()
MQHOOK = ROOT / "target/release/mqhook"
BROKER, INGEST, ADMIN, RECEIVER, POSTGRES = 23883, 23880, 23881, 23900, 23832
SECRET = "secret"
ENV = os.environ | {
    "PATH": os.environ["PATH"] + ":/usr/sbin",
    "MQHOOK_DATA_DIR": str(WORK / "data"),
    "MQHOOK_BROKER__LISTEN": f"127.0.0.1:{BROKER}",
    "MQHOOK_INGEST__LISTEN": f"127.0.0.1:{INGEST}",
    "MQHOOK_ADMIN__LISTEN": f"127.0.0.1:{ADMIN}",
    "MQHOOK_ADMIN__TOKEN": SECRET,
}


def run(*command, env=None):
    done = subprocess.run(list(map(str, command)), cwd=WORK, env=ENV | (env or {}), stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed: {done.stdout}")
    return done.stdout


def build(package, target):
    run("cargo", "build", "--quiet", "--release", "--manifest-path", package / "Cargo.toml", "--target-dir", target)


def build_all():
    WORK.mkdir(parents=True, exist_ok=True)
    build(ROOT, ROOT / "target")
    build(HERE / "yardstick", WORK / "yardstick")


def wait_until(holds, seconds=300):
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited in vain; see {WORK / 'log'}")
        time.sleep(0.002)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(port, *command):
    if listens(port):
        raise SystemExit(f"the port {port} is taken")
    with open(WORK / "log", "a") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=WORK, env=ENV, stdout=log, stderr=log)
    try:
        wait_until(lambda: listens(port))
        yield process
    finally:
        process.kill()
        process.wait()


def webhook(name="bench", **fields):
    """A table of the settings file."""
    usual = {"name": name, "url": f"http://127.0.0.1:{RECEIVER}/{name}", "events": "mutation.item.*", "secret": SECRET}
    return "[[webhook]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in (usual | fields).items())


@contextmanager
def mqhook(settings="", fresh=True):
    """With its defaults but for `settings`. It is ended with kill -9."""
    if fresh:
        shutil.rmtree(WORK / "data", ignore_errors=True)
    (WORK / "mqhook.toml").write_text(f"{settings}\n[[source]]\nname = 'webhook'\nsecret = '{SECRET}'\n")
    with serving(ADMIN, MQHOOK, "serve") as process:
        wait_until(lambda: subprocess.run([MQHOOK, "source", "list"], cwd=WORK, env=ENV, capture_output=True).returncode == 0)
        yield process


def mosquitto():
    settings = "allow_anonymous true\nset_tcp_nodelay true\nmax_inflight_messages 0\nmax_queued_messages 0\n"
    (WORK / "mosquitto.conf").write_text(f"listener {BROKER} 127.0.0.1\n{settings}")
    return serving(BROKER, "mosquitto", "-c", "mosquitto.conf")


@contextmanager
def postgres():
    """An empty database with PostgreSQL's defaults, which gives its URL. It is under /var/tmp, since root must run it as nobody."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/var/tmp") as data:
        if user:
            shutil.chown(data, user)

        def call(program, *arguments):
            subprocess.run([programs / program, "-D", data, *arguments], user=user, cwd=data, stdout=subprocess.DEVNULL, check=True)

        call("initdb", "--username=bench", "--auth=trust")
        call("pg_ctl", "start", "-o", f"-h 127.0.0.1 -p {POSTGRES} -k ''")
        try:
            yield f"postgres://bench@127.0.0.1:{POSTGRES}/postgres"
        finally:
            call("pg_ctl", "stop", "--mode=immediate")


def rmqtt(hooked="mutation/#"):
    """Its web-hook plugin sends the messages that match `hooked`."""
    build(HERE / "peers/rmqtt", WORK / "rmqtt")
    rule = f'rule.message_publish = [{{action = "message_publish", topics = ["{hooked}"]}}]'
    (WORK / "rmqtt-web-hook.toml").write_text(f'urls = ["http://127.0.0.1:{RECEIVER}/hook"]\n{rule}\n')
    return serving(BROKER, WORK / "rmqtt/release/rmqtt-peer", BROKER, WORK)


def node_red():
    if not (WORK / "node_modules/node-red").exists():
        run("npm", "install", "--silent", "--prefix", WORK, "node-red@4")
    (WORK / "flows").mkdir(exist_ok=True)
    shutil.copy(HERE / "peers/node-red-flows.json", WORK / "flows/flows.json")
    options = f"-p {INGEST} -D uiHost=127.0.0.1 -D httpAdminRoot=false --no-telemetry flows.json".split()
    return serving(INGEST, "node", "node_modules/node-red/red.js", "-u", WORK / "flows", *options)


def yardstick(options, *charged):
    """Fails if anything that was acknowledged is lost, or a signature is wrong."""
    places = f"--broker 127.0.0.1:{BROKER} --receiver 127.0.0.1:{RECEIVER} --server 127.0.0.1:{INGEST}"
    pids = [f"--pid={process.pid}" for process in charged]
    figures = json.loads(run(WORK / "yardstick/release/yardstick", *options.split(), *places.split(), *pids))
    return {key: figures[key] for key in ["per_second", "cpu_us_each", "p99_ms", "peak_rss_mb", "connections", "lost"]}
