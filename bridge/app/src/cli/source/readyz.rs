//! `mqhook source readyz`, the health check of a container that has no curl.

use anyhow::{Context, Result, ensure};
use http::Request;
use mqhook_client::tls::Expected;
use serde_json::json;
use tokio::net::TcpStream;

use crate::{
    cli::{api::exchange_over, output::Output},
    settings::Settings,
};

pub async fn ask(settings: &Settings, output: Output) -> Result<()> {
    let address = settings.ingest.listen.reachable();
    let unreachable = || format!("no mqhook answers at {address}; check ingest.listen");
    let stream = TcpStream::connect(address)
        .await
        .with_context(unreachable)?;
    let request = Request::get("/readyz");
    let response = if settings.ingest.tls.is_some() {
        let handshake = Expected::Any
            .connector()
            .connect(address.ip().into(), stream);
        let stream = handshake.await.with_context(unreachable)?;
        exchange_over(stream, address, request, Vec::new()).await?
    } else {
        exchange_over(stream, address, request, Vec::new()).await?
    };
    ensure!(
        response.status().is_success(),
        "no push can be stored now; `mqhook status` says why"
    );
    output.show(&json!({"ready": true}), || "A push can be stored.".into())
}
