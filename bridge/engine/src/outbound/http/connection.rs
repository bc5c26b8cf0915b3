//! One HTTP/1.1 connection. It is driven by the attempt that uses it, with no task of its own.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::Either;
use http::{Request, response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use mqhook_client::tls;
use tokio::time::{Instant, timeout_at};

use super::{dial::Stream, failure::Failure};

/// How much of a response is kept, and how much is read to keep the connection.
pub const KEPT_BYTES: usize = 512;
const READ_BYTES: usize = 64 << 10;
/// The longest body that `reply_to` publishes.
pub const MAX_REPLY_BYTES: usize = 1 << 20;
/// The status decides an attempt, so a body that trickles is not waited for.
const BODY_TIMEOUT: Duration = Duration::from_millis(500);
/// Up to this size, copying a body behind its head costs less than a vectored write does. The connection keeps the
/// buffer that it was copied to.
pub const COPIED_BYTES: u64 = 16 << 10;

pub struct Response {
    pub head: response::Parts,
    /// Only its start, unless the webhook has `reply_to`.
    pub body: Vec<u8>,
    pub body_end: BodyEnd,
}

/// Why the reading of a response's body ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BodyEnd {
    Complete,
    TooLong,
    /// The connection broke, or the time ran out.
    CutOff,
}

async fn read_body(mut body: Incoming, is_reply: bool, deadline: Instant) -> (Vec<u8>, BodyEnd) {
    let (most_kept, most_read, deadline) = if is_reply {
        (MAX_REPLY_BYTES, MAX_REPLY_BYTES, deadline)
    } else {
        (KEPT_BYTES, READ_BYTES, Instant::now() + BODY_TIMEOUT)
    };
    let mut kept = Vec::new();
    let mut read = 0;
    while read <= most_read {
        if body.is_end_stream() {
            return (kept, BodyEnd::Complete);
        }
        let data = match timeout_at(deadline, body.frame()).await {
            Ok(None) => return (kept, BodyEnd::Complete),
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(Some(Err(_))) | Err(_) => return (kept, BodyEnd::CutOff),
        };
        kept.extend_from_slice(&data[..data.len().min(most_kept - kept.len())]);
        read += data.len();
    }
    (kept, BodyEnd::TooLong)
}

/// Waits for a response, and reads its body: all of it if `is_reply`, and otherwise its start.
pub async fn receive(
    response: impl Future<Output = hyper::Result<http::Response<Incoming>>>,
    is_reply: bool,
    deadline: Instant,
) -> Result<Response, Failure> {
    let response = timeout_at(deadline, response)
        .await
        .map_err(|_| Failure::Timeout)?;
    let (head, body) = response.map_err(Failure::Broken)?.into_parts();
    let (body, body_end) = read_body(body, is_reply, deadline).await;
    Ok(Response {
        head,
        body,
        body_end,
    })
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// Whether bodies are written from where they are, rather than copied. hyper decides that once.
    pub(super) is_vectored: bool,
    /// Of the certificates that it was opened with.
    pub(super) generation: u64,
    /// `None` once the connection has closed.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

impl Connection {
    /// For a connection that is idle: ready once the other end has closed it.
    pub fn poll_closed(&mut self, context: &mut Context) -> Poll<()> {
        match &mut self.driver {
            Some(driver) => driver.as_mut().poll(context).map(drop),
            None => Poll::Ready(()),
        }
    }

    pub(super) async fn over(stream: Box<dyn Stream>, is_vectored: bool) -> Result<Self, Failure> {
        // Small devices often compare header names by case.
        let mut builder = Builder::new();
        builder
            .title_case_headers(true)
            .max_buf_size(READ_BYTES)
            .writev(is_vectored);
        let handshake = builder.handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(Failure::Broken)?;
        Ok(Self {
            sender,
            is_vectored,
            generation: tls::generation(),
            driver: Some(Box::pin(driver)),
        })
    }

    pub(super) async fn exchange(
        mut self,
        request: Request<Full<Bytes>>,
        is_reply: bool,
        deadline: Instant,
        kept: &mut Option<Self>,
    ) -> Result<Response, Failure> {
        let Self { sender, driver, .. } = &mut self;
        let response = {
            // A connection that was kept is ready. With its request queued at once, one poll of the driver sends it.
            let response = if sender.is_ready() {
                Either::Left(sender.send_request(request))
            } else {
                Either::Right(Box::pin(async {
                    sender.ready().await?;
                    sender.send_request(request).await
                }))
            };
            let mut response = pin!(receive(response, is_reply, deadline));
            let driven = poll_fn(|context| {
                // This comes first, since a flood would use up the task's budget and keep the timeout from firing.
                if let Poll::Ready(outcome) = response.as_mut().poll(context) {
                    return Poll::Ready(outcome);
                }
                driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
                response.as_mut().poll(context)
            });
            driven.await?
        };
        *kept = (response.body_end == BodyEnd::Complete && self.driver.is_some()).then_some(self);
        Ok(response)
    }
}
