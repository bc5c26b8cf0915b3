//! `storage.postgres`: a URL as libpq reads it, with a safer default for TLS.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use mqhook_client::tls::{self, FileError, Identity};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

const FORM: &str = "write it as postgres://user:password@host:5432/database, with special characters percent-encoded, and only the parameters that the manual lists";
/// For each host of the URL.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Address {
    pub(crate) config: tokio_postgres::Config,
    checks_certificate: bool,
    ca_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

/// The parameters that tokio-postgres does not know, or knows only in part.
#[derive(Default)]
struct TlsParameters {
    mode: Option<String>,
    root_cert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
}

/// Gives the URL without its TLS parameters, and those.
fn split(url: &str) -> (String, TlsParameters) {
    // A password may hold a question mark.
    let hosts_at = url.find('@').unwrap_or(0);
    let query_at = url[hosts_at..].find('?').map(|index| hosts_at + index);
    let (base, query) = url.split_at(query_at.unwrap_or(url.len()));
    let mut tls = TlsParameters::default();
    let mut others = Vec::new();
    for pair in query.split(['?', '&']).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
        match name {
            "sslmode" => tls.mode = value,
            "sslrootcert" => tls.root_cert = value,
            "sslcert" => tls.cert = value,
            "sslkey" => tls.key = value,
            _ => others.push(pair),
        }
    }
    (format!("{base}?{}", others.join("&")), tls)
}

fn is_this_machine(host: &Host) -> bool {
    match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
    }
}

impl Address {
    /// An error quotes nothing of `url`, which may hold a password anywhere if it is malformed.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (rest, tls) = split(url);
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        let config = rest.parse::<tokio_postgres::Config>().ok();
        let mut config = config
            .filter(|config| is_url && !config.get_hosts().is_empty())
            .ok_or(FORM)?;

        let is_local = config.get_hosts().iter().all(is_this_machine)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let has_root = tls.root_cert.is_some();
        let (mode, checks_certificate) = match tls.mode.as_deref() {
            None if is_local && !has_root && tls.cert.is_none() => (SslMode::Prefer, false),
            None | Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some("require") => (SslMode::Require, has_root),
            Some("prefer" | "allow") => (SslMode::Prefer, has_root),
            Some("disable") => (SslMode::Disable, false),
            Some(_) => return Err("sslmode must be disable, prefer, require or verify-full".into()),
        };
        let identity = match (tls.cert, tls.key) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => return Err("sslcert and sslkey go together".into()),
        };
        config
            .ssl_mode(mode)
            .connect_timeout(CONNECT_TIMEOUT)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            // Otherwise a first host that accepts connections and never answers would hide the others.
            .load_balance_hosts(LoadBalanceHosts::Random);
        let address = Self {
            config,
            checks_certificate,
            ca_file: tls
                .root_cert
                .filter(|file| file != "system")
                .map(PathBuf::from),
            identity,
        };
        address.connector().map_err(|error| error.to_string())?;
        Ok(address)
    }

    /// It reads the certificate files, so that each new connection has the current ones.
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, FileError> {
        let identity = self.identity.as_ref();
        let identity = identity.map(|(cert, key)| Identity { cert, key });
        let config = if self.checks_certificate {
            tls::client_config(self.ca_file.as_deref(), identity)
        } else {
            tls::unverified_client_config(identity)
        };
        config.map(MakeRustlsConnect::new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn tls_of(url: &str) -> (SslMode, bool) {
        let address = Address::parse(url).unwrap();
        (address.config.get_ssl_mode(), address.checks_certificate)
    }

    #[test]
    fn another_machine_needs_a_valid_certificate_unless_the_url_says_otherwise() {
        for (url, expected) in [
            ("postgres://u:p@127.0.0.1/db", (SslMode::Prefer, false)),
            (
                "postgres://u@%2Frun%2Fpostgresql/db",
                (SslMode::Prefer, false),
            ),
            ("postgres://u:p@db.example/db", (SslMode::Require, true)),
            (
                "postgres://u@localhost:1,db.example:2/db",
                (SslMode::Require, true),
            ),
            (
                "postgres://u@localhost/db?hostaddr=192.0.2.1",
                (SslMode::Require, true),
            ),
            (
                "postgresql://u@db.example?sslmode=require",
                (SslMode::Require, false),
            ),
            (
                "postgres://u@h?sslmode=require&sslrootcert=system",
                (SslMode::Require, true),
            ),
            (
                "postgres://u@h/db?dbname=x&sslmode=disable",
                (SslMode::Disable, false),
            ),
        ] {
            assert_eq!(tls_of(url), expected, "{url}");
        }
    }

    #[test]
    fn a_password_may_hold_what_ends_a_path() {
        let address = Address::parse("postgres://u:a?b&c/d@localhost/db?sslmode=disable").unwrap();
        assert_eq!(address.config.get_password(), Some(&b"a?b&c/d"[..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_error_quotes_the_password(before in "[ -~é]{0,4}", after in "[ -~é]{0,4}") {
            let url = format!("postgres://u:{before}hunter2{after}@localhost:port/db?x");
            prop_assert!(!Address::parse(&url).err().unwrap_or_default().contains("hunter2"));
        }
    }
}
