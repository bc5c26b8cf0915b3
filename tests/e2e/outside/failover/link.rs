//! The network between one node and PostgreSQL, which can fail.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

use crate::harness::free_address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Working,
    /// Statements arrive, and their answers do not, so the node cannot know what it has committed.
    LosingAnswers,
    /// Nothing arrives, and neither end is told.
    Silent,
    /// Connections are closed.
    Broken,
}

pub struct Link {
    pub address: SocketAddr,
    condition: watch::Sender<Condition>,
    _accepting: JoinSet<()>,
}

impl Link {
    pub async fn to(server: SocketAddr) -> Self {
        let address = free_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let (condition, current) = watch::channel(Condition::Working);
        let _accepting = JoinSet::from_iter([async move {
            let mut connections = JoinSet::new();
            loop {
                let (client, _) = listener.accept().await.unwrap();
                connections.spawn(carry(client, server, current.clone()));
            }
        }]);
        Self {
            address,
            condition,
            _accepting,
        }
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

async fn carry(
    mut client: TcpStream,
    server: SocketAddr,
    condition: watch::Receiver<Condition>,
) -> Option<()> {
    let mut server = TcpStream::connect(server).await.ok()?;
    client.set_nodelay(true).ok()?;
    server.set_nodelay(true).ok()?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let mut breaking = condition.clone();
    tokio::select! {
        ended = pass(from_client, to_server, || *condition.borrow() != Condition::Silent) => ended,
        ended = pass(from_server, to_client, || *condition.borrow() == Condition::Working) => ended,
        _ = breaking.wait_for(|condition| *condition == Condition::Broken) => None,
    }
}

/// Once a direction has lost bytes, it carries no more, and the other end does not learn that the connection has ended.
async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    works: impl Fn() -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await.ok()?;
        if !works() {
            return std::future::pending().await;
        }
        if length == 0 {
            return None;
        }
        to.write_all(&buffer[..length]).await.ok()?;
    }
}
