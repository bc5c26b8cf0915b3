//! A client of the admin API.

use std::{fmt::Display, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST},
};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use mqhook_client::tls::{self, Expected};
use mqhook_core::secret::Secret;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    settings::{AdminUrl, Settings},
    token,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Api {
    pub server: AdminServer,
    pub token: Option<Secret>,
}

/// Where the admin port is.
pub enum AdminServer {
    Local(SocketAddr),
    /// With the file of its own certificate.
    LocalTls(SocketAddr, PathBuf),
    /// With the file of the certificates to trust.
    Remote(AdminUrl, Option<PathBuf>),
}

impl Display for AdminServer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Local(address) | Self::LocalTls(address, _) => address.fmt(f),
            Self::Remote(url, _) => url.authority.fmt(f),
        }
    }
}

/// The API's answer to a request that it did not carry out.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: Option<String>,
    message: String,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// Nothing listens on the admin port.
#[derive(Debug)]
pub struct NotRunning(SocketAddr);

impl Display for NotRunning {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "no mqhook answers at {}; start one with `mqhook serve`, or check admin.listen",
            self.0
        )
    }
}

/// Text as one segment of a path, or as the value of a parameter.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// The parameters that have a value.
pub fn query<const N: usize>(parameters: [(&str, Option<String>); N]) -> String {
    parameters
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", escaped(&value?))))
        .collect::<Vec<_>>()
        .join("&")
}

/// Sends one request on a connection of its own.
pub async fn exchange(
    address: SocketAddr,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<Response<Incoming>> {
    exchange_over(connect(address).await?, address, request, body).await
}

async fn connect(address: SocketAddr) -> Result<TcpStream> {
    TcpStream::connect(address)
        .await
        .map_err(|_| anyhow!(NotRunning(address)))
}

pub async fn exchange_over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    address: impl Display,
    request: http::request::Builder,
    body: Vec<u8>,
) -> Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = request
        .header(HOST, address.to_string())
        .header(CONTENT_TYPE, "application/json")
        .body(Full::new(Bytes::from(body)))?;
    sender
        .send_request(request)
        .await
        .with_context(|| format!("no answer from {address}"))
}

/// The body as JSON. An empty one is null.
pub async fn json_of(response: Response<Incoming>) -> Result<Value> {
    let body = response.into_body().collect().await?.to_bytes();
    if body.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_slice(&body)
            .context("the answer is not from mqhook; check admin.listen or admin.url")
    }
}

impl AdminServer {
    async fn exchange(
        &self,
        request: http::request::Builder,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        match self {
            Self::Local(address) => exchange(*address, request.uri(path), body).await,
            Self::LocalTls(address, file) => {
                let stream = connect(*address).await?;
                let connector =
                    Expected::OneOf(tls::certificates(file).context("admin.tls")?).connector();
                let handshake = timeout(
                    CONNECT_TIMEOUT,
                    connector.connect(address.ip().into(), stream),
                )
                .await;
                let stream = handshake.ok().and_then(Result::ok).with_context(|| {
                    format!("the server at {address} does not show the certificate in {}; restart it if admin.tls has changed, or reload it if that file has", file.display())
                })?;
                exchange_over(stream, self, request.uri(path), body).await
            }
            Self::Remote(url, ca_file) => {
                let request = request.uri(format!("{}{path}", url.prefix));
                let unreachable = || format!("no mqhook answers at {self}; check admin.url");
                let stream = timeout(
                    CONNECT_TIMEOUT,
                    TcpStream::connect((url.host.as_str(), url.port)),
                );
                let stream = stream
                    .await
                    .with_context(unreachable)?
                    .with_context(unreachable)?;
                if !url.uses_tls {
                    return exchange_over(stream, self, request, body).await;
                }
                let config =
                    tls::client_config(ca_file.as_deref(), None).context("admin.ca_file")?;
                let name = url.host.clone().try_into().context("admin.url")?;
                let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream);
                let handshake = timeout(CONNECT_TIMEOUT, handshake)
                    .await
                    .with_context(unreachable)?;
                let stream = handshake.map_err(|error| {
                    let cause = tls::cause_of(&error).map_or_else(
                        || error.to_string(),
                        |cause| tls::describe(cause, &url.host),
                    );
                    anyhow!(
                        "no TLS connection to {self}: {}",
                        cause.replace("`ca_file`", "admin.ca_file")
                    )
                })?;
                exchange_over(stream, self, request, body).await
            }
        }
    }
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self> {
        let admin = &settings.admin;
        let server = match (&admin.url, &admin.tls) {
            (Some(url), _) => AdminServer::Remote(
                url.clone(),
                admin.ca_file.as_ref().map(|file| file.relative()),
            ),
            (None, Some(tls)) => {
                AdminServer::LocalTls(admin.listen.reachable(), tls.cert.relative())
            }
            (None, None) => AdminServer::Local(admin.listen.reachable()),
        };
        Ok(Self {
            server,
            token: token::read(settings)?,
        })
    }

    pub async fn open(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>> {
        let authorization = format!("Bearer {}", self.token.as_ref().map_or("", Secret::expose));
        let request = Request::builder()
            .method(method)
            .header(AUTHORIZATION, authorization.as_bytes());
        let response = self
            .server
            .exchange(request, &format!("/api/v1{path}"), body)
            .await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // A proxy in between answers with a page of its own.
        let answer = json_of(response).await.unwrap_or_default();
        let server = &self.server;
        let message = match (status, answer["error"].as_str()) {
            (StatusCode::UNAUTHORIZED, _) => format!(
                "the server at {server} refuses the admin token; use its settings and data_dir, or set MQHOOK_ADMIN__TOKEN"
            ),
            (_, Some(error)) => error.into(),
            (_, None) => {
                format!("the answer {status} is not from mqhook; check admin.listen or admin.url")
            }
        };
        let code = answer["code"].as_str().map(String::from);
        Err(anyhow!(Refusal {
            status,
            code,
            message
        }))
    }

    pub async fn send(&self, method: Method, path: &str, body: &impl Serialize) -> Result<Value> {
        json_of(self.open(method, path, serde_json::to_vec(body)?).await?).await
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> Result<Value> {
        self.send(Method::POST, path, body).await
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        json_of(self.open(Method::GET, path, Vec::new()).await?).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.open(Method::DELETE, path, Vec::new()).await.map(drop)
    }
}
