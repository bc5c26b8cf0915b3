//! Accepts connections for any of the ports, within a limit, and with TLS if it is set.

use std::{
    collections::HashMap,
    io::ErrorKind,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Result, anyhow};
use ipnet::IpNet;
use mqhook_core::incidents::Incidents;
use mqhook_engine::now;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};
use tokio_rustls::server::TlsStream;
use tokio_util::{either::Either, task::TaskTracker};

use super::tls::ServerTls;
use crate::settings::{Address, Certificate};

/// After a failure to accept, which is usually a lack of file descriptors.
const PAUSE: Duration = Duration::from_millis(100);
const BACKLOG: u32 = 4096;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone)]
pub struct Listener {
    socket: Arc<TcpListener>,
    /// The setting that names the address.
    key: &'static str,
    pub address: SocketAddr,
    pub tls: Option<Arc<ServerTls>>,
}

pub struct Client {
    pub stream: Stream,
    pub address: SocketAddr,
    /// The user that its certificate names.
    pub certified_user: Option<String>,
}

/// Counts open connections. One machine may have a quarter of them, so that it cannot lock the others out.
#[derive(Clone)]
pub struct Capacity {
    limit: usize,
    proxies: Arc<[IpNet]>,
    open: Arc<Mutex<(usize, HashMap<IpAddr, usize>)>>,
}

struct Place {
    capacity: Capacity,
    machine: IpAddr,
}

impl Capacity {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            proxies: Arc::default(),
            open: Arc::default(),
        }
    }

    /// These may have more than one machine's share.
    pub fn with_proxies(self, proxies: &[IpNet]) -> Self {
        Self {
            proxies: proxies.into(),
            ..self
        }
    }

    fn take(&self, ip: IpAddr) -> Option<Place> {
        // On the internet, one machine has a whole /64.
        let machine = match ip {
            IpAddr::V6(ip) if ip.segments()[0] >> 13 == 1 => {
                Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into()
            }
            _ => ip,
        };
        let (total, by_machine) = &mut *self.open.lock().unwrap_or_else(PoisonError::into_inner);
        // A proxy speaks for many, and one on this machine need not be named.
        let may_be_proxy =
            ip.is_loopback() || self.proxies.iter().any(|network| network.contains(&ip));
        let has_its_share = !may_be_proxy
            && by_machine
                .get(&machine)
                .is_some_and(|&open| open >= self.limit.div_ceil(4));
        (*total < self.limit && !has_its_share).then(|| {
            *total += 1;
            *by_machine.entry(machine).or_default() += 1;
            Place {
                capacity: self.clone(),
                machine,
            }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let (total, by_machine) = &mut *self
            .capacity
            .open
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *total -= 1;
        if let Some(open @ 2..) = by_machine.remove(&self.machine) {
            by_machine.insert(self.machine, open - 1);
        }
    }
}

impl Listener {
    pub fn bind(
        key: &'static str,
        Address(address): Address,
        tls: Option<Arc<ServerTls>>,
    ) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = bind().map_err(|error| match (error.kind(), key) {
            (ErrorKind::AddrInUse, "broker.listen") => {
                anyhow!("{address} is already in use; set broker.listen to a free port, or broker.url to use the broker that is there")
            }
            (ErrorKind::AddrInUse, _) => anyhow!("{address} is already in use; set {key} to a free port"),
            _ => anyhow!("cannot listen on {address} ({error}); check {key}"),
        })?;
        Ok(Self {
            address: socket.local_addr()?,
            socket: socket.into(),
            key,
            tls,
        })
    }

    /// For the ingest or admin port, whose `table` in the settings may have a certificate.
    pub fn bind_http(
        table: &str,
        key: &'static str,
        address: Address,
        tls: &Option<Certificate>,
    ) -> Result<Self> {
        let tls = tls.clone().map(|files| ServerTls::new(table, files.into()));
        Self::bind(key, address, tls.transpose()?)
    }

    /// Gives each connection a task in `tasks`. It runs until it is dropped.
    pub async fn run<F: Future<Output = ()> + Send>(
        self,
        capacity: Capacity,
        handshake_timeout: Duration,
        tasks: TaskTracker,
        incidents: Arc<Incidents>,
        serve: impl Fn(Client) -> F + Clone + Send + 'static,
    ) {
        let key = self.key;
        loop {
            let (stream, from) = match self.socket.accept().await {
                Ok((stream, from)) => (
                    stream,
                    SocketAddr::new(from.ip().to_canonical(), from.port()),
                ),
                Err(error) => {
                    // The client gave up before its turn.
                    if error.kind() == ErrorKind::ConnectionAborted {
                        continue;
                    }
                    let problem = format!(
                        "{key} cannot accept connections: {error}; check the limit on open files"
                    );
                    incidents.report("accept_failed", key, now(), problem);
                    sleep(PAUSE).await;
                    continue;
                }
            };
            let Some(place) = capacity.take(from.ip()) else {
                let party = format!("{key} {}", from.ip());
                let problem = format!(
                    "{key} closed a connection from {}, since the port or that address has its most connections; the port allows {}",
                    from.ip(),
                    capacity.limit
                );
                incidents.report("connection_limit", &party, now(), problem);
                continue;
            };
            let tls = self.tls.clone();
            let serve = serve.clone();
            let incidents = incidents.clone();
            tasks.spawn(async move {
                stream.set_nodelay(true).ok();
                let (stream, certified_user) = match tls {
                    None => (Either::Left(stream), None),
                    Some(tls) => match Box::pin(tls.accept(stream, handshake_timeout)).await {
                        Ok((stream, user)) => (Either::Right(stream.into()), user),
                        // Scanners cause these all day, so they get no line in `status`.
                        Err(cause) => {
                            let description =
                                format!("the TLS handshake of {from} on {key} failed: {cause}");
                            return incidents.note("tls_handshake_failed", now(), &description);
                        }
                    },
                };
                serve(Client {
                    stream,
                    address: from,
                    certified_user,
                })
                .await;
                drop(place);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_past_the_limit_is_reported_with_its_address() {
        let incidents = Arc::<Incidents>::default();
        let listener = Listener::bind("ingest.listen", Address::loopback(0), None).unwrap();
        let address = listener.address;
        tokio::spawn(listener.run(
            Capacity::new(0),
            Duration::ZERO,
            TaskTracker::new(),
            incidents.clone(),
            |_| async {},
        ));
        let mut refused = TcpStream::connect(address).await.unwrap();
        assert!(refused.read_u8().await.is_err());
        assert!(
            incidents.problems(now())[0]
                .starts_with("ingest.listen closed a connection from 127.0.0.1")
        );
    }

    #[test]
    fn a_trusted_proxy_may_have_all_the_places() {
        let capacity = Capacity::new(8).with_proxies(&["192.0.2.0/28".parse().unwrap()]);
        let places = |ip: &str| {
            Vec::from_iter((0..9).filter_map(|_| capacity.take(ip.parse().unwrap()))).len()
        };
        assert_eq!((places("192.0.2.1"), places("192.0.2.16")), (8, 2));
    }

    #[test]
    fn one_machine_gets_a_quarter_of_the_places_and_loopback_the_rest() {
        let capacity = Capacity::new(8);
        let take = |ip: &str| capacity.take(ip.parse().unwrap());
        let mut places: Vec<_> = ["2001:db8::1", "2001:db8::2", "2001:db8::3"]
            .into_iter()
            .filter_map(take)
            .collect();
        assert_eq!(places.len(), 2);
        places.extend(["127.0.0.1"; 9].into_iter().filter_map(take));
        assert_eq!(places.len(), 8);
        places.clear();
        assert!(take("2001:db8::3").is_some() && capacity.open.lock().unwrap().1.is_empty());
    }
}
