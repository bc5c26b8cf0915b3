//! TLS for every connection that mqhook opens.

mod connector;
mod describe;
mod expected;
mod files;
mod trust;

pub use self::{
    connector::{Connector, Files, client_config, generation, reload, unverified_client_config},
    describe::{cause_of, describe},
    expected::Expected,
    files::{FileError, Identity, certificates, in_file, provider},
};
