"""The work that is measured. Each scenario yields a name and its figures for each measurement."""

import http.client
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from programs import (
    ADMIN, BROKER, MQHOOK, RECEIVER, SECRET, WORK,
    mosquitto, mqhook, node_red, postgres, rmqtt, run, wait_until, webhook, yardstick,
)  # fmt: skip

ALL = {}
LARGEST = {"tenfold", "backlog", "dedup"}

OUT = f"mqtt http --verify {SECRET}"
FLAT_OUT = "--events 200000 --ahead 5000"
STEADY = "--events 5000 --rate 1000"
BATCHES = f"http mqtt --body batch --sign {SECRET}"
IN = f"{BATCHES} --path /api/v1/sources/webhook/ingest"


def scenario(function):
    ALL[function.__name__] = function
    return function


def fresh(name, options, settings=webhook()):
    with mqhook(settings) as server:
        return name, yardstick(options, server)


def milliseconds(action):
    started = time.perf_counter()
    action()
    return {"ms": round((time.perf_counter() - started) * 1000, 1)}


def reading(process, file, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{process.pid}/{file}").read_text())[1])


def megabytes(process, key):
    return round(reading(process, "status", key) / 1024, 1)


def admin(method, path, body=None, headers={"Authorization": f"Bearer {SECRET}"}):
    connection = http.client.HTTPConnection("127.0.0.1", ADMIN)
    connection.request(method, path, body, headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    assert response.status < 400, (path, response.text)
    return response


def state(key):
    return json.loads(admin("GET", "/api/v1/webhooks/bench").text)[key]


@scenario
def peers():
    with rmqtt() as peer:
        yield "rmqtt: 1,000/s", yardstick(f"mqtt http {STEADY}", peer)
        yield "rmqtt: 1,000/s at QoS 0", yardstick(f"mqtt http {STEADY} --qos0", peer)
        yield "rmqtt: outbound", yardstick(f"mqtt http {FLAT_OUT}", peer)
    with mosquitto() as broker, node_red() as peer:
        # It does not say when it has subscribed, and then its compiler needs warming.
        time.sleep(3)
        yardstick("mqtt http --events 5000 --ahead 128")
        yield "Node-RED: 1,000/s", yardstick(f"{OUT} {STEADY}", broker, peer)
        yield "Node-RED: outbound", yardstick(f"{OUT} --events 20000 --ahead 128", broker, peer)
        yield "Node-RED: inbound", yardstick(f"{BATCHES} --path /ingest --events 40000 --connections 64", broker, peer)


@scenario
def main():
    yield fresh("mqhook: 1,000/s", f"{OUT} {STEADY}")
    yield fresh("mqhook: 1,000/s at QoS 0", f"{OUT} {STEADY} --qos0")
    yield fresh("mqhook: outbound", f"{OUT} {FLAT_OUT}")
    batched = webhook() + 'batch = { max = 500, wait = "20ms" }\n'
    yield fresh("mqhook: outbound in batches", f"{OUT} --events 500000 --ahead 20000 --window 256", batched)
    yield fresh("mqhook: inbound", f"{IN} --events 200000 --connections 64")
    with mosquitto() as broker, mqhook(f"broker.url = 'mqtt://127.0.0.1:{BROKER}'\n{webhook()}") as server:
        wait_until(lambda: json.loads(admin("GET", "/api/v1/status").text)["ready"])
        yield "mqhook: through Mosquitto", yardstick(f"{OUT} {FLAT_OUT}", broker, server)


@scenario
def failover():
    for name, options in [("outbound", f"{OUT} {FLAT_OUT}"), ("inbound", f"{IN} --events 200000 --connections 64")]:
        with postgres() as url:
            yield fresh(f"mqhook: {name} on PostgreSQL", options, f"storage.postgres = '{url}'\n{webhook()}")


@scenario
def brokers():
    options = "mqtt mqtt --events 200000 --ahead 1000 --filter mutation/#"
    for name, start in [("mqhook", mqhook), ("Mosquitto", mosquitto), ("rmqtt", lambda: rmqtt(hooked="nothing"))]:
        with start() as broker:
            yield f"{name}: MQTT to MQTT", yardstick(options, broker)


@scenario
def order():
    options = f"{OUT} --events 20000 --ahead 5000 --topics 1000 --delay-ms 20"
    for order_by in ["topic", "none"]:
        yield fresh(f"1,000 topics to 20 ms, order_by {order_by}", options, webhook(order_by=order_by, concurrency=256))


@scenario
def webhooks():
    ten = "".join(webhook(f"w{number}") for number in range(10))
    yield fresh("one event to 10 webhooks", f"{OUT} --events 30000 --ahead 1000 --fanout 10", ten)
    others = "".join(webhook(f"w{number}", events=f"mutation.type{number}.*") for number in range(999))
    yield fresh("1,000 webhooks, one matches", f"{OUT} {FLAT_OUT}", others + webhook())
    body = '{"text": "{{ payload.actor.name }} did {{ payload.entity_label }}", "points": {{ payload.context.points }}}'
    yield fresh("a condition and a template", f"{OUT} {FLAT_OUT}", webhook(when="payload.context.points > 1", body=body))


@scenario
def features():
    many = f"{OUT} {FLAT_OUT} --topics 50000"
    yield fresh("on_change on 50,000 topics", many, webhook(on_change="payload.entity_label"))
    quiet = webhook("quiet", events=[], topics="mutation/#", quiet="1h")
    yield fresh("a timer for each of 50,000 topics", many, quiet + webhook())
    yield fresh("publishing on MQTT", f"mqtt mqtt {FLAT_OUT} --filter copy", webhook(url="mqtt:copy"))


@scenario
def searching():
    with mqhook(webhook()) as server, ThreadPoolExecutor() as background:
        yardstick(f"{OUT} --events 100000 --ahead 5000")
        yield "outbound with 100,000 in history", yardstick(f"{OUT} {FLAT_OUT}", server)
        load = background.submit(yardstick, f"{OUT} {FLAT_OUT}", server)
        while not load.done():
            admin("GET", "/api/v1/deliveries?q=unknown")
        yield "the same during one search after another", load.result()


@scenario
def endpoints():
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -keyout key.pem -out cert.pem"
    run("sh", "-c", f"openssl {certificate} 2>/dev/null && cat cert.pem key.pem >tls.pem")
    secure = webhook(url=f"https://127.0.0.1:{RECEIVER}/", ca_file="cert.pem")
    yield fresh("HTTPS", f"{OUT} {FLAT_OUT} --tls tls.pem", secure)
    slow = f"{OUT} --ahead 5000 --delay-ms 50"
    yield fresh("an endpoint that takes 50 ms", f"{slow} --events 1000")
    yield fresh("the same with concurrency 256", f"{slow} --events 10000", webhook(concurrency=256))


@scenario
def sizes():
    for name, size, events, ahead in [("300 B", 300, 200000, 5000), ("4 KiB", 4096, 30000, 2000), ("64 KiB", 65536, 5000, 200), ("1 MiB", 1 << 20, 300, 16)]:
        yield fresh(f"outbound, {name} of noise", f"{OUT} --noise --size {size} --events {events} --ahead {ahead}")
    for count, events in [(50, 4000), (5000, 40)]:
        yield fresh(f"inbound, {count:,} transactions", f"{IN} --transactions {count} --events {events}")


@scenario
def senders():
    yield fresh("50,000 topics", f"{OUT} {FLAT_OUT} --topics 50000")
    yield fresh("500 publishers", f"{OUT} {FLAT_OUT} --connections 500 --window 4")
    yield fresh("QoS 0", f"{OUT} {FLAT_OUT} --qos0")
    yield fresh("a publisher that waits for each PUBACK", f"{OUT} --events 5000 --connections 1 --window 1")
    yield fresh("the sink crate", f"sink http --verify {SECRET} --events 100000 --connections 1 --window 1000")
    yield fresh("inbound, one connection", f"{IN} --events 5000 --connections 1")
    yield fresh("inbound, 8 connections", f"{IN} --events 30000 --connections 8")
    yield fresh("inbound, random ids", f"{IN} --events 100000 --connections 64 --ids random")


@scenario
def idle():
    started = time.perf_counter()
    with mqhook(webhook()) as server:
        ready = round((time.perf_counter() - started) * 1000, 1)
        time.sleep(2)
        written = reading(server, "io", "write_bytes")
        time.sleep(3)
        written = reading(server, "io", "write_bytes") - written
        yield "idle", {"ready_ms": ready, "rss_mb": megabytes(server, "VmRSS"), "bytes_written": written}


def interactive(store):
    commands = ["status --json", "webhook list", "delivery list", "delivery list --state dead", "emit notify.x"]
    for command in [*commands, "publish t on", "token list", "user list", "session list"]:
        yield f"{store}: mqhook {command}", milliseconds(lambda: run("sh", "-c", f"{MQHOOK} {command} || true"))
    for path in ["/api/v1/deliveries?state=queued", "/api/v1/deliveries?state=delivered", "/api/v1/retained?topic=%23", "/metrics", "/openapi.json"]:
        yield f"{store}: GET {path}", milliseconds(lambda: admin("GET", path))
    signed_in = admin("POST", "/sign-in", f"token={SECRET}", {"Content-Type": "application/x-www-form-urlencoded"})
    cookie = {"Cookie": signed_in.getheader("Set-Cookie").split(";")[0]}
    cookie["Mqhook-Key"] = re.search(r'data-key="([^"]+)"', signed_in.text)[1]
    for page in ["/", "/webhooks", "/webhooks/bench", "/deliveries", "/sources/webhook", "/access"]:
        yield f"{store}: the page {page}", milliseconds(lambda: admin("GET", page, headers=cookie))


def search(store):
    middle = json.loads(admin("GET", "/api/v1/deliveries?limit=1000").text)["items"][-1]
    queries = [f"event_id={middle['event_id']}", "event_id=unknown", "q=unknown", "topic=unknown", "status=500"]
    for query in [*queries, "until=2000-01-01T00:00:00Z"]:
        name = "event_id" if query == queries[0] else query
        yield f"{store}: search by {name}", milliseconds(lambda: admin("GET", f"/api/v1/deliveries?{query}"))


def backup(store):
    yield f"{store}: backup", milliseconds(lambda: run(MQHOOK, "backup", "backup.jsonl"))
    yield f"{store}: restore", milliseconds(lambda: run(MQHOOK, "restore", "backup.jsonl", env={"MQHOOK_DATA_DIR": "restored"}))
    (WORK / "backup.jsonl").unlink()
    shutil.rmtree(WORK / "restored")


def replay(store):
    yield f"{store}: replay", milliseconds(lambda: run(MQHOOK, "webhook", "replay", "bench", "--since", "1h"))


@scenario
def small():
    with mqhook(webhook()):
        yardstick(f"{OUT} --events 100")
        yield from interactive("100 deliveries")
        yield from backup("100 deliveries")
        yield from replay("100 deliveries")


@scenario
def crowded():
    with mqhook("".join(webhook(f"w{number}", concurrency=1) for number in range(999)) + webhook()):
        yardstick(f"{OUT} --events 100 --fanout 1000 --patience 30")
        yield from interactive("1,000 webhooks with 100 deliveries each")


@scenario
def tenfold():
    yield fresh("outbound, ten times as many", f"{OUT} --events 2000000 --ahead 5000")
    yield fresh("inbound, ten times as many", f"{IN} --events 2000000 --connections 64")


@scenario
def backlog():
    count = 1_000_000
    with ThreadPoolExecutor() as background:
        with mqhook() as server:
            hook = {"name": "bench", "url": f"http://127.0.0.1:{RECEIVER}/", "events": "mutation.item.*", "secret": SECRET}
            admin("POST", "/api/v1/webhooks", json.dumps(hook | {"paused": True}))
            ledger = background.submit(yardstick, f"{OUT} --events {count} --patience 90")
            wait_until(lambda: time.sleep(0.1) or state("queued") == count)
            disk = sum(file.stat().st_blocks for file in (WORK / "data").rglob("*")) // 2048
            yield "a backlog of 1,000,000", {"peak_rss_mb": megabytes(server, "VmHWM"), "disk_mb": disk}
            yield from interactive("backlog")
            yield from search("backlog")
            yield from backup("backlog")
        started = time.perf_counter()
        with mqhook(fresh=False) as server:
            yield "backlog: ready after kill -9", {"ms": round((time.perf_counter() - started) * 1000)}
            admin("POST", "/api/v1/webhooks/bench/resume")
            drain = milliseconds(ledger.result)["ms"]
            figures = {"per_second": round(count / drain * 1000), "peak_rss_mb": megabytes(server, "VmHWM")}
            yield "backlog: drain", figures | {"lost": ledger.result()["lost"]}
            yield from interactive("100,000 in history")
            yield from replay("100,000 in history")


@scenario
def dedup():
    with mqhook() as server:
        yield "storing 10,000,000 dedup keys", yardstick(f"{IN} --transactions 5000 --events 2000 --connections 1 --ids spread --patience 60", server)
    started = time.perf_counter()
    with mqhook(fresh=False) as server:
        yield "with them: ready after kill -9", {"ms": round((time.perf_counter() - started) * 1000)}
        for ids, events in [("counting", 200000), ("random", 50000)]:
            yield f"with them: inbound, {ids} ids", yardstick(f"{IN} --events {events} --connections 64 --ids {ids}", server)
