//! A TLS client's settings, which can be read again from their files while the process runs.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustls::{ClientConfig, ConfigBuilder, client::WantsClientCert};
use tokio_rustls::TlsConnector;

use super::{
    expected::Expected,
    files::{FileError, Identity, in_file},
    trust::{reload_system_roots, trusting},
};

/// Each connector that has read its files. A renewal is for the whole process, like the signal that asks for it.
static IN_USE: Mutex<Vec<Weak<Connector>>> = Mutex::new(Vec::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Trusts what is in `ca_file` and nothing else, or without one the system's roots. Only a [`Connector`] is renewed.
pub fn client_config(
    ca_file: Option<&Path>,
    identity: Option<Identity>,
) -> Result<ClientConfig, FileError> {
    with_identity(trusting(ca_file)?, identity)
}

/// Encrypts, but takes any certificate, so it protects only against someone who listens.
pub fn unverified_client_config(identity: Option<Identity>) -> Result<ClientConfig, FileError> {
    with_identity(Expected::Any.builder(), identity)
}

fn with_identity(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    identity: Option<Identity>,
) -> Result<ClientConfig, FileError> {
    let Some(identity) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let (chain, key) = identity.read()?;
    builder.with_client_auth_cert(chain, key).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            in_file(identity.key)(format!("it is not the key of {}", identity.cert.display()))
        }
        rustls::Error::InvalidCertificate(_) => in_file(identity.cert)(
            "it is no X.509 version 3 certificate; reissue it with an extension, such as extendedKeyUsage=clientAuth",
        ),
        _ => in_file(identity.key)("it is no RSA, ECDSA or Ed25519 key that TLS can use"),
    })
}

/// A client's PEM files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// The certificate to present, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Connector {
    files: Files,
    protocols: &'static [&'static str],
    config: Mutex<Option<Arc<ClientConfig>>>,
}

impl Connector {
    /// It offers `protocols` through ALPN. No file is read yet.
    pub fn new(files: Files, protocols: &'static [&'static str]) -> Arc<Self> {
        Arc::new(Self {
            files,
            protocols,
            config: Mutex::default(),
        })
    }

    /// The settings for a new connection. The files are read until that has worked once, and then by [`reload`].
    pub fn current(self: &Arc<Self>) -> Result<TlsConnector, FileError> {
        let mut config = self.config.lock();
        if let Some(config) = &*config {
            return Ok(config.clone().into());
        }
        let config = config.insert(self.read()?);
        let mut in_use = IN_USE.lock();
        if in_use.len() == in_use.capacity() {
            in_use.retain(|connector| connector.strong_count() > 0);
        }
        in_use.push(Arc::downgrade(self));
        Ok(config.clone().into())
    }

    fn read(&self) -> Result<Arc<ClientConfig>, FileError> {
        let identity = self
            .files
            .identity
            .as_ref()
            .map(|(cert, key)| Identity { cert, key });
        let mut config = client_config(self.files.ca_file.as_deref(), identity)?;
        config.alpn_protocols = self
            .protocols
            .iter()
            .map(|name| name.as_bytes().into())
            .collect();
        Ok(config.into())
    }
}

/// Reads the system's roots and all clients' certificate files again, for the connections that are opened from now on.
///
/// A client with a file that cannot be used keeps what it had. Those errors are returned.
pub fn reload() -> Vec<FileError> {
    reload_system_roots();
    let connectors: Vec<_> = IN_USE.lock().iter().filter_map(Weak::upgrade).collect();
    let mut errors = Vec::new();
    for connector in connectors {
        match connector.read() {
            Ok(config) => *connector.config.lock() = Some(config),
            Err(error) => errors.push(error),
        }
    }
    GENERATION.fetch_add(1, Relaxed);
    errors
}

/// Changes with each [`reload`], so that a pool can tell which of its connections have the old certificates.
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}
