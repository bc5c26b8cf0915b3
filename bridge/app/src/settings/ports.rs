//! `[ingest]` and `[admin]`.

use std::{net::IpAddr, num::NonZeroUsize};

use anyhow::{Result, anyhow};
use figment::value::magic::RelativePathBuf;
use ipnet::IpNet;
use mqhook_core::{secret::Secret, time::Span};
use serde::Deserialize;

use super::{address::Address, admin_url::AdminUrl, tls::Certificate, variables::items};

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ingest {
    pub listen: Address,
    pub tls: Option<Certificate>,
    pub max_connections: NonZeroUsize,
    pub header_timeout: Span,
    pub body_timeout: Span,
    #[serde(deserialize_with = "mqhook_engine::one_or_many")]
    trusted_proxies: Vec<String>,
}

impl Ingest {
    /// The networks whose `X-Forwarded-For` is believed.
    pub fn trusted_proxies(&self) -> Result<Vec<IpNet>> {
        let network = |text: &str| {
            let parsed = text
                .parse()
                .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| anyhow!("ingest.trusted_proxies: {text:?} is not an address, or a network such as 192.168.1.0/24"))
        };
        items(&self.trusted_proxies).map(network).collect()
    }
}

impl Default for Ingest {
    fn default() -> Self {
        let max_connections = const { NonZeroUsize::new(1024).expect("it is not zero") };
        Self {
            listen: Address::loopback(8780),
            tls: None,
            max_connections,
            header_timeout: Span::seconds(10),
            body_timeout: Span::seconds(30),
            trusted_proxies: Vec::new(),
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub listen: Address,
    pub tls: Option<Certificate>,
    pub token: Option<Secret>,
    pub mcp: bool,
    /// For the CLI only: the server to call in place of the one at `listen`.
    pub url: Option<AdminUrl>,
    /// For the CLI only: the certificates to trust for `url`, instead of the system's.
    pub ca_file: Option<RelativePathBuf>,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            listen: Address::loopback(8781),
            tls: None,
            token: None,
            mcp: false,
            url: None,
            ca_file: None,
        }
    }
}
