//! An [`External`] with a real store, and the broker's ends of its two connections.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use mqhook_broker::SizedWrite;
use mqhook_core::{incidents::Incidents, message::Message, time::UnixMillis};
use mqhook_store::{Quota, Retention, Store};
use rumqttc::v5::mqttbytes::{
    Error,
    v5::{Packet, Publish, Subscribe},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    ambient::now,
    external::{External, ExternalBroker},
    intake::Intake,
    supervisor::Supervisor,
};

pub const GRANTED: u8 = 1;
pub const NOT_AUTHORIZED: u8 = 0x87;

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.unwrap()
}

struct Recorder(mpsc::UnboundedSender<Message>);

impl Intake for Recorder {
    fn accept(&self, message: &Message, _: UnixMillis) -> Option<SizedWrite> {
        self.0.send(message.clone()).unwrap();
        None
    }

    fn wants(&self, _: &Message, _: UnixMillis) -> bool {
        true
    }

    fn accept_external(
        &self,
        message: &Message,
        oversize: Option<u64>,
        _: Option<uuid::Uuid>,
        now: UnixMillis,
    ) -> Option<SizedWrite> {
        assert_eq!(oversize, None);
        self.accept(message, now)
    }
}

pub struct Scene {
    pub external: Arc<External>,
    pub incidents: Arc<Incidents>,
    /// What the intake was given.
    pub accepted: mpsc::UnboundedReceiver<Message>,
    listener: TcpListener,
    /// Connections that a test has not asked for.
    unanswered: Vec<Peer>,
    _directory: TempDir,
}

impl Scene {
    pub async fn start(filters: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let directory = TempDir::new().unwrap();
        let day = Duration::from_hours(24);
        let quota = Quota {
            max_size: 1 << 30,
            min_free: 0,
        };
        let retention = Retention {
            deliveries: day,
            pushes: day,
            max_history: 10,
            dead_letters: None,
            seen: day,
        };
        let store = Store::open(directory.path(), quota, retention).unwrap();
        let settings = ExternalBroker {
            address: format!("mqtt://{}", listener.local_addr().unwrap())
                .parse()
                .unwrap(),
            client_id: None,
            share_group: None,
            session_expiry: day,
            max_packet_size: 1 << 20,
        };
        let incidents = store.incidents().clone();
        let external = External::new(settings, "node", incidents.clone()).unwrap();
        let (record, accepted) = mpsc::unbounded_channel();
        let filters = filters.iter().map(|text| text.parse().unwrap()).collect();
        external.subscribe(
            store,
            Arc::new(Recorder(record)),
            filters,
            &Supervisor::default(),
        );
        Self {
            external,
            incidents,
            accepted,
            listener,
            unanswered: Vec::new(),
            _directory: directory,
        }
    }

    /// Accepts the next connection that subscribes, with these encoded CONNACK properties.
    pub async fn subscriber(&mut self, properties: &[u8]) -> Peer {
        self.accept("mqhook-node", properties).await
    }

    pub async fn publisher(&mut self, properties: &[u8]) -> Peer {
        self.accept("mqhook-node-out", properties).await
    }

    async fn accept(&mut self, client_id: &str, properties: &[u8]) -> Peer {
        loop {
            if let Some(index) = self
                .unanswered
                .iter()
                .position(|peer| peer.client_id == client_id)
            {
                let mut peer = self.unanswered.remove(index);
                let size = properties.len() as u8;
                peer.write(&[&[0x20, 3 + size, 1, 0, size], properties].concat())
                    .await;
                return peer;
            }
            let (stream, _) = in_time(self.listener.accept()).await.unwrap();
            let mut peer = Peer {
                stream,
                input: BytesMut::new(),
                client_id: String::new(),
            };
            let Packet::Connect(connect, ..) = peer.next().await else {
                panic!("no CONNECT");
            };
            peer.client_id = connect.client_id;
            self.unanswered.push(peer);
        }
    }

    /// Waits until all that `status` would say satisfies `holds`.
    pub async fn status_when(&self, holds: impl Fn(&str) -> bool) {
        let status = || {
            [self.external.problems(), self.incidents.problems(now())]
                .concat()
                .join("\n")
        };
        in_time(async {
            while !holds(&status()) {
                sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }
}

pub struct Peer {
    stream: TcpStream,
    input: BytesMut,
    client_id: String,
}

impl Peer {
    pub async fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    pub async fn send(&mut self, publish: Publish) {
        let mut bytes = BytesMut::new();
        publish.write(&mut bytes).unwrap();
        self.write(&bytes).await;
    }

    pub async fn next(&mut self) -> Packet {
        loop {
            match Packet::read(&mut self.input, None) {
                Err(Error::InsufficientBytes(_)) => {}
                packet => return packet.unwrap(),
            }
            assert!(
                in_time(self.stream.read_buf(&mut self.input))
                    .await
                    .unwrap()
                    > 0
            );
        }
    }

    /// A ping may come at any time after an acknowledgement.
    pub async fn next_ack(&mut self) -> u16 {
        loop {
            match self.next().await {
                Packet::PubAck(ack) => return ack.pkid,
                Packet::PingReq(_) => {}
                _ => panic!("no PUBACK"),
            }
        }
    }

    /// Expects a subscription to `filter`, and answers it with `code`.
    pub async fn answer_subscription(&mut self, filter: &str, code: u8) -> Subscribe {
        let Packet::Subscribe(subscribe) = self.next().await else {
            panic!("no SUBSCRIBE");
        };
        assert_eq!(subscribe.filters[0].path, filter);
        let [high, low] = subscribe.pkid.to_be_bytes();
        self.write(&[0x90, 4, high, low, 0, code]).await;
        subscribe
    }

    pub async fn answer_unsubscribe(&mut self, filter: &str) {
        let Packet::Unsubscribe(unsubscribe) = self.next().await else {
            panic!("no UNSUBSCRIBE");
        };
        assert_eq!(unsubscribe.filters, [filter]);
        let [high, low] = unsubscribe.pkid.to_be_bytes();
        self.write(&[0xB0, 4, high, low, 0, 0x11]).await;
    }

    pub async fn expect_publish(&mut self, payload: &'static str) -> Publish {
        let Packet::Publish(publish) = self.next().await else {
            panic!("no PUBLISH");
        };
        assert_eq!(publish.payload, Bytes::from(payload));
        publish
    }

    pub async fn answer_publish(&mut self, publish: &Publish, code: u8) {
        let [high, low] = publish.pkid.to_be_bytes();
        self.write(&[0x40, 3, high, low, code]).await;
    }

    pub async fn accept_publish(&mut self, payload: &'static str) {
        let publish = self.expect_publish(payload).await;
        self.answer_publish(&publish, 0).await;
    }
}
