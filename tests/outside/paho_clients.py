"""MQTT clients from paho-mqtt, for the tests in tests/e2e/outside/brokers.

    paho_clients.py URL publish TOPIC FIRST COUNT PUBLISHERS   events whose entity_uid counts from FIRST
    paho_clients.py URL collect FILTER COUNT                   prints COUNT payloads from a persistent 3.1.1 session
    paho_clients.py URL idle COUNT                             holds connections open until standard input closes
    paho_clients.py URL properties                             prints an MQTT 5 message as it comes back
"""

import json
import queue
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 80
BROKER = urlsplit(sys.argv[1])


def connect(protocol, **options):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=protocol, **options)
    if BROKER.username:
        client.username_pw_set(BROKER.username, BROKER.password)
    client.connect(BROKER.hostname, BROKER.port, keepalive=600)
    return client


def either_version(number):
    return mqtt.MQTTv5 if number % 2 else mqtt.MQTTv311


def subscribe(client, topic, properties=None):
    """Gives the queue of the messages that come."""
    granted, messages = queue.Queue(), queue.Queue()
    client.on_subscribe = lambda _client, _data, _id, codes, _properties: granted.put(codes)
    client.on_message = lambda _client, _data, message: messages.put(message)
    client.subscribe(topic, qos=1, properties=properties)
    client.loop_start()
    assert granted.get(timeout=PATIENCE) == [1]
    return messages


def publish(topic, first, count, publishers):
    numbers, publishers = range(int(first), int(first) + int(count)), int(publishers)

    def publish_share(publisher):
        client, answers, share = connect(either_version(publisher)), queue.Queue(), numbers[publisher::publishers]
        client.on_publish = lambda _client, _data, _id, code, _properties: answers.put(code)
        client.loop_start()
        # paho searches all that it has queued at each PUBACK, so a long queue would make this script the slow part.
        for start in range(0, len(share), 100):
            for number in share[start : start + 100]:
                client.publish(topic, json.dumps({"entity_uid": str(number)}), qos=1)
            for _ in share[start : start + 100]:
                assert not answers.get(timeout=PATIENCE).is_failure
        client.disconnect()
        client.loop_stop()

    with ThreadPoolExecutor(publishers) as pool:
        list(pool.map(publish_share, range(publishers)))


def collect(topic, count):
    client = connect(mqtt.MQTTv311, client_id="collector", clean_session=False)
    messages = subscribe(client, topic)
    for _ in range(int(count)):
        print(messages.get(timeout=PATIENCE).payload.decode())
    client.disconnect()
    client.loop_stop()


def idle(count):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    clients, granted = [], []
    for number in range(int(count)):
        client = connect(either_version(number), client_id=f"device-{number}")
        client.on_subscribe = lambda _client, _data, _id, codes, _properties: granted.extend(codes)
        client.subscribe(f"devices/{number}/set", qos=1)
        # paho's own loop uses select(), which cannot take this many sockets.
        client.socket().settimeout(PATIENCE)
        while len(granted) <= number:
            assert client.loop_read() == mqtt.MQTT_ERR_SUCCESS
        clients.append(client)
    print("idle", flush=True)
    sys.stdin.read()


def properties():
    client = connect(mqtt.MQTTv5)
    for identifier, topic in [(1, "rooms/#"), (200, "rooms/+"), (70000, "rooms/hall")]:
        subscription = Properties(PacketTypes.SUBSCRIBE)
        subscription.SubscriptionIdentifier = identifier
        subscription.UserProperty = ("why", "a test")
        messages = subscribe(client, topic, subscription)
    sent = Properties(PacketTypes.PUBLISH)
    sent.UserProperty = [("a", "1"), ("a", "é")]
    sent.ContentType, sent.ResponseTopic, sent.PayloadFormatIndicator = "text/plain", "answers/1", 1
    sent.CorrelationData = b"\x00\xff"
    client.publish("rooms/hall", "warm", qos=2, properties=sent)
    message = messages.get(timeout=PATIENCE)
    print(json.dumps({"payload": message.payload.decode(), **message.properties.json()}))


{"publish": publish, "collect": collect, "idle": idle, "properties": properties}[sys.argv[2]](*sys.argv[3:])
