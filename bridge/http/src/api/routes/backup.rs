//! Streams a backup while it is being read from the store.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use axum::{body::Body, extract::State, response::IntoResponse};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use tokio::{runtime::Handle, sync::mpsc};

use crate::api::handler::{Answer, Shared};

/// A backup keeps message files from being deleted for as long as it runs, so a client that stops reading is given up.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

struct Pieces(mpsc::Sender<Bytes>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = Handle::current().block_on(
            self.0
                .send_timeout(Bytes::copy_from_slice(bytes), READ_TIMEOUT),
        );
        sent.map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Download a backup
///
/// It shows the whole store at one moment, secrets included. `mqhook restore` reads it.
#[utoipa::path(
    get, path = "/api/v1/backup", tag = "Server",
    responses((status = 200, description = "JSON Lines.", content_type = "application/x-ndjson")),
)]
pub async fn download_backup(State(engine): Shared) -> Answer<impl IntoResponse> {
    engine.audit.record_backup().await?;
    let ((sender, pieces), snapshot) = (mpsc::channel(4), engine.store.snapshot());
    let writing = tokio::task::spawn_blocking(move || {
        snapshot.write_backup(BufWriter::with_capacity(256 << 10, Pieces(sender)))
    });
    // A failure breaks the response off, so that no client takes a part for the whole.
    let stream =
        futures_util::stream::try_unfold((pieces, writing), async |(mut pieces, writing)| {
            match pieces.recv().await {
                Some(piece) => Ok::<_, axum::BoxError>(Some((piece, (pieces, writing)))),
                None => Ok(writing.await?.map(|()| None)?),
            }
        });
    Ok((
        [(CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(stream),
    ))
}
