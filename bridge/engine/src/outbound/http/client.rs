//! How a request gets to a webhook's server: on a kept HTTP/1.1 connection, or on one HTTP/2 connection that all share.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use bytes::Bytes;
use http::{
    Request, Uri,
    header::{HOST, PROXY_AUTHORIZATION, SERVER},
};
use http_body_util::Full;
use hyper::{body::Body, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use mqhook_client::tls;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout_at};

use super::{
    connection::{COPIED_BYTES, Connection, Response, receive},
    dial,
    failure::Failure,
    policy::AddressPolicy,
    target::Server,
};
use crate::{fields::FieldError, outbound::definition::WebhookFields};

pub const AGENT: &str = concat!("mqhook/", env!("CARGO_PKG_VERSION"));

type Shared = http2::SendRequest<Full<Bytes>>;

pub struct Endpoint {
    pub server: Server,
    connect_to: Option<Server>,
    policy: Arc<AddressPolicy>,
    reads_whole_body: bool,
    files: tls::Files,
    tls: Arc<tls::Connector>,
    /// With the generation of the certificates that it was opened with.
    shared: Mutex<Option<(Shared, u64)>>,
}

enum Opened {
    Http1(Connection),
    Http2(Shared),
}

impl Endpoint {
    pub fn new(
        server: Server,
        fields: &WebhookFields,
        policy: Arc<AddressPolicy>,
    ) -> Result<Self, FieldError> {
        let connect_to = fields
            .connect_to
            .as_deref()
            .map(|address| server.at(address));
        Ok(Self {
            connect_to: connect_to
                .transpose()
                .map_err(FieldError::at("connect_to"))?,
            reads_whole_body: fields.reply_to.is_some(),
            ..Self::for_issuer(server, fields, policy)
        })
    }

    /// For the server that issues the webhook's OAuth2 tokens. It has the webhook's certificates.
    pub fn for_issuer(server: Server, fields: &WebhookFields, policy: Arc<AddressPolicy>) -> Self {
        let files = tls::Files {
            ca_file: fields.ca_file.clone(),
            identity: fields.client_cert.clone().zip(fields.client_key.clone()),
        };
        let protocols: &[&str] = if policy.offers_http2 {
            &["h2", "http/1.1"]
        } else {
            &[]
        };
        Self {
            server,
            connect_to: None,
            policy,
            reads_whole_body: true,
            tls: tls::Connector::new(files.clone(), protocols),
            files,
            shared: Mutex::default(),
        }
    }

    /// Where connections go.
    pub fn address(&self) -> &Server {
        self.connect_to.as_ref().unwrap_or(&self.server)
    }

    /// What can be checked before the first attempt: the files, and a host that is an address.
    pub fn check(&self) -> Result<(), FieldError> {
        if let Some(path) = &self.files.ca_file {
            tls::client_config(Some(path), None).map_err(FieldError::at("ca_file"))?;
        }
        if self.files.identity.is_some() {
            self.tls
                .current()
                .map_err(FieldError::at("client_cert and client_key"))?;
        }
        let Server { host, port, .. } = self.address();
        if let Ok(ip) = host.parse::<IpAddr>() {
            let field = if self.connect_to.is_some() {
                "connect_to"
            } else {
                "url"
            };
            self.policy
                .check(host, SocketAddr::new(ip, *port))
                .map_err(FieldError::at(field))?;
        }
        Ok(())
    }

    /// Whether a proxy is handed each request. Many allow a tunnel only to port 443.
    fn is_forwarded(&self) -> bool {
        self.policy.proxy.is_some()
            && !self.server.tls
            && self.connect_to.is_none()
            && self.policy.lets_proxy_resolve(&self.server.host)
    }

    /// A proxy's own error page says nothing about the delivery, since the endpoint has not seen it.
    pub fn unless_from_proxy(&self, response: Response) -> Result<Response, Failure> {
        if !self.is_forwarded() {
            return Ok(response);
        }
        let status = response.head.status;
        // tinyproxy answers 401 to a wrong login, and 500 if the endpoint is down, where others answer 407 and 503.
        let server = response.head.headers.get(SERVER);
        let is_tinyproxy = server.is_some_and(|name| name.as_bytes().starts_with(b"tinyproxy/"));
        let hint = match (status.as_u16(), is_tinyproxy) {
            (407, _) | (401, true) => "check the user and password in its URL",
            (400.., true) => "check that it can reach the endpoint, and is allowed to",
            _ => return Ok(response),
        };
        Err(Failure::Proxy(format!("it answered {status}; {hint}")))
    }

    /// Sends one request, on `kept` if that is still open. `kept` is left with a connection that can be used again.
    pub async fn send(
        &self,
        kept: &mut Option<Connection>,
        request: impl Fn() -> Request<Full<Bytes>>,
        deadline: Instant,
    ) -> Result<Response, Failure> {
        let request = || self.for_proxy(request());
        let first = request();
        let is_large = first.body().size_hint().lower() > COPIED_BYTES;
        let is_fit = |kept: &Connection| {
            (kept.is_vectored || !is_large)
                && (!self.server.tls || kept.generation == tls::generation())
        };
        let outcome = if let Some(connection) = kept.take().filter(is_fit) {
            connection
                .exchange(first, self.reads_whole_body, deadline, kept)
                .await
        } else if let Some(shared) = self.open_shared() {
            Box::pin(self.exchange_shared(shared, first, deadline)).await
        } else {
            return Box::pin(self.send_on_new(kept, first, is_large, deadline)).await;
        };
        match outcome {
            // The other end had closed it, which is no fault of the endpoint's.
            Err(Failure::Broken(error)) if !error.is_parse() => {
                Box::pin(self.send_on_new(kept, request(), is_large, deadline)).await
            }
            outcome => outcome,
        }
    }

    fn for_proxy(&self, mut request: Request<Full<Bytes>>) -> Request<Full<Bytes>> {
        if let Some(proxy) = self.policy.proxy.as_ref().filter(|_| self.is_forwarded()) {
            *request.uri_mut() = absolute("http", &self.server.authority(), request.uri());
            let login = proxy
                .authorization
                .clone()
                .map(|login| (PROXY_AUTHORIZATION, login));
            request.headers_mut().extend(login);
        }
        request
    }

    fn open_shared(&self) -> Option<Shared> {
        let mut shared = self.shared.lock();
        shared
            .take_if(|(sender, generation)| sender.is_closed() || *generation != tls::generation());
        shared.as_ref().map(|(sender, _)| sender.clone())
    }

    async fn send_on_new(
        &self,
        kept: &mut Option<Connection>,
        request: Request<Full<Bytes>>,
        is_large: bool,
        deadline: Instant,
    ) -> Result<Response, Failure> {
        let opened = timeout_at(deadline, self.connect(deadline, is_large)).await;
        match opened.map_err(|_| Failure::ConnectTimeout)?? {
            Opened::Http1(connection) => {
                connection
                    .exchange(request, self.reads_whole_body, deadline, kept)
                    .await
            }
            Opened::Http2(shared) => self.exchange_shared(shared, request, deadline).await,
        }
    }

    async fn connect(&self, deadline: Instant, is_vectored: bool) -> Result<Opened, Failure> {
        let stream =
            dial::open(self.address(), &self.policy, !self.is_forwarded(), deadline).await?;
        if !self.server.tls {
            return Connection::over(stream, is_vectored)
                .await
                .map(Opened::Http1);
        }
        let name = ServerName::try_from(self.server.host.clone()).map_err(|_| Failure::Dns)?;
        let connector = self.tls.current().map_err(Failure::Files)?;
        let stream = connector
            .connect(name, stream)
            .await
            .map_err(Failure::Tls)?;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Connection::over(Box::new(stream), is_vectored)
                .await
                .map(Opened::Http1);
        }
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(Failure::Broken)?;
        // It ends once its last request has, and no other can come.
        tokio::spawn(driver);
        *self.shared.lock() = Some((sender.clone(), tls::generation()));
        Ok(Opened::Http2(sender))
    }

    async fn exchange_shared(
        &self,
        mut sender: Shared,
        mut request: Request<Full<Bytes>>,
        deadline: Instant,
    ) -> Result<Response, Failure> {
        let host = request.headers_mut().remove(HOST);
        let host = host.as_ref().and_then(|host| host.to_str().ok());
        *request.uri_mut() = absolute(
            "https",
            host.unwrap_or(&self.server.authority()),
            request.uri(),
        );
        let outcome = receive(
            sender.send_request(request),
            self.reads_whole_body,
            deadline,
        )
        .await;
        // The connection may be dead, and would hold up every later request.
        if outcome.is_err() {
            *self.shared.lock() = None;
        }
        outcome
    }

    pub fn close_shared(&self) {
        *self.shared.lock() = None;
    }
}

fn absolute(scheme: &str, authority: &str, path: &Uri) -> Uri {
    format!("{scheme}://{authority}{path}")
        .parse()
        .unwrap_or_else(|_| path.clone())
}
