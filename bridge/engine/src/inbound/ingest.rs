//! One push, from its head to its commit.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use http::Method;
use mqhook_core::{
    batch::Batch,
    hops,
    json::Object,
    message::Properties,
    push::Push,
    revision::Novelty,
    time::UnixMillis,
    topic,
    verify::{Claim, Preset, Refusal},
};
use mqhook_store::Txn;
use serde_json::json;

use super::{
    arrival::Arrival,
    body::{self, Content, JSON},
    definition::{DEFAULT_MAX_BODY, Payload, SignedBody},
    form::Form,
    import::{Committed, Import},
    receipt::{Accepted, Counts, Receipt, Reply},
    registry::{ActiveSource, Inbound},
    rejection::Rejection,
    request::{Request, mqtt_text},
    source::Source,
};
use crate::ambient::{new_id, now};

/// The work on a larger body is done off the threads that serve other requests.
const LARGEST_INLINE: usize = 32 << 10;
/// How many of a query's parameters become user properties.
const MAX_QUERY_PROPERTIES: usize = 256;
const CANNOT_STORE: Rejection = Rejection::CannotStore(Duration::from_secs(30));

/// One request to a source. It looks the same from outside whether or not the source exists.
pub struct Ingest<'a> {
    pub(super) inbound: &'a Inbound,
    pub(super) target: Option<(Arc<ActiveSource>, Arc<Source>)>,
    pub(super) request: Request<'a>,
    pub(super) now: UnixMillis,
}

impl<'a> Ingest<'a> {
    pub fn begin(inbound: &'a Inbound, mut request: Request<'a>) -> Self {
        let target = inbound
            .get(request.source)
            .map(|active| (active.clone(), active.definition()));
        if let Some((_, source)) = &target {
            request
                .public_url
                .clone_from(&source.stored.fields.public_url);
        }
        Self {
            inbound,
            target,
            request,
            now: now(),
        }
    }

    pub(super) fn source(&self) -> Result<&Arc<Source>, Refusal> {
        let (_, source) = self.target.as_ref().ok_or(Refusal::UnknownSource)?;
        Ok(source)
    }

    fn active(&self) -> Result<&ActiveSource, Refusal> {
        let (active, _) = self.target.as_ref().ok_or(Refusal::UnknownSource)?;
        Ok(active)
    }

    fn is_from(&self, sender: Preset) -> bool {
        self.source()
            .is_ok_and(|source| source.stored.fields.scheme.preset() == Some(sender))
    }

    pub fn max_body(&self) -> usize {
        self.source()
            .map_or(DEFAULT_MAX_BODY, |source| source.stored.fields.body_limit())
    }

    /// The outcome of a request that only checks the URL, and is no push.
    pub fn check_url(&self) -> Option<Result<Accepted, Rejection>> {
        if self.request.method() == Method::HEAD {
            Some(self.token_claim().map(|_| Accepted::Head))
        } else if self.is_meta_handshake() {
            Some(self.meta_handshake())
        } else {
            None
        }
    }

    pub(super) fn is_meta_handshake(&self) -> bool {
        self.request.method() == Method::GET
            && self.is_from(Preset::Meta)
            && self.request.parameter("hub.challenge").is_some()
    }

    /// Meta checks a new URL with a GET, and wants its challenge back as the whole body.
    fn meta_handshake(&self) -> Result<Accepted, Rejection> {
        let parameter = |name| self.request.parameter(name).unwrap_or_default();
        if parameter("hub.mode") != "subscribe" {
            return Err(Refusal::Missing("hub.mode=subscribe".into()).into());
        }
        if !self
            .source()?
            .is_verify_token(&parameter("hub.verify_token"), self.now)
        {
            return Err(Refusal::WrongVerifyToken.into());
        }
        Ok(Accepted::Handshake(Reply::ok(
            "text/plain",
            parameter("hub.challenge"),
        )))
    }

    /// For a GET or HEAD. Only a sender that has the token learns whether the source takes it, or exists at all.
    fn token_claim(&self) -> Result<Claim<'_>, Rejection> {
        let verifier = &self.source()?.verifier;
        if !verifier.takes_token() {
            return Err(Refusal::NoBody.into());
        }
        let claim = verifier.claim(&self.request, self.now)?;
        claim.verify(b"")?;
        Ok(claim)
    }

    /// Checks what can be checked without the body. If this fails, the body is not worth keeping.
    pub fn claim(&self) -> Result<Claim<'_>, Rejection> {
        match *self.request.method() {
            Method::POST | Method::PUT => {
                Ok(self.source()?.verifier.claim(&self.request, self.now)?)
            }
            Method::GET => {
                let claim = self.token_claim()?;
                let is_allowed = self.source()?.stored.fields.allow_get;
                is_allowed.then_some(claim).ok_or(Rejection::Method)
            }
            _ => Err(Rejection::Method),
        }
    }

    /// Verifies and stores the push.
    pub async fn accept(&self, claim: Claim<'_>, sent: Bytes) -> Result<Accepted, Rejection> {
        let source = self.source()?;
        let body = self.verified_body(&claim, sent)?;
        let mut reply = source.reply.clone();
        if self.is_from(Preset::Slack) {
            if let Some(handshake) = slack_handshake(&body) {
                return Ok(Accepted::Handshake(handshake));
            }
            // For a button or a command, Slack shows its user an error unless it gets an empty 200.
            if body::is_form(&self.request, &body) {
                reply.get_or_insert_default();
            }
        }
        let query = self.request.public_query(&source.verifier);
        let receipt = match source.stored.fields.payload {
            Payload::Raw | Payload::Json => self.store_message(&claim, body, query).await?,
            Payload::Batch => self.store_push(&claim, body, query).await?,
        };
        Ok(Accepted::Stored { receipt, reply })
    }

    /// Checks the signature and the rate limit, and gives the inflated body.
    fn verified_body(&self, claim: &Claim, sent: Bytes) -> Result<Bytes, Rejection> {
        let source = self.source()?;
        let fields = &source.stored.fields;
        let request = &self.request;
        let inflate = |sent| body::inflate(request, sent, fields.body_limit());
        let signed = match fields.signed_body {
            SignedBody::Sent => sent,
            SignedBody::Inflated => match inflate(sent) {
                // Nothing is verified yet, so the sender may not learn that the source exists.
                Err(Rejection::Unusable(_)) => return Err(Refusal::WrongSecret.into()),
                inflated => inflated?,
            },
        };
        if let Err(refusal) = claim.verify(&signed) {
            // GitHub signs a form as it is sent, and Gitea signs the JSON inside it.
            if !self.is_from(Preset::Github) {
                return Err(refusal.into());
            }
            claim.verify(&body::form_payload(request, &signed).ok_or(refusal)?)?;
        }
        // Only now, so that a stranger cannot use up a sender's allowance.
        if let Some(limiter) = &source.limiter {
            limiter.take().map_err(Rejection::RateLimited)?;
        }
        match fields.signed_body {
            _ if request.method() == Method::GET => Ok(Bytes::new()),
            SignedBody::Sent => inflate(signed),
            SignedBody::Inflated => Ok(signed),
        }
    }

    fn arrival(
        &self,
        claim: &Claim,
        content_type: Option<&str>,
        mut query: Vec<(String, String)>,
    ) -> Result<Arrival, Refusal> {
        // Only the header counts, or a URL could reset the count and keep a loop going.
        query.retain(|(name, _)| name != hops::HEADER);
        if query.len() > MAX_QUERY_PROPERTIES {
            let excess = query.len() - MAX_QUERY_PROPERTIES;
            self.inbound
                .store
                .incidents()
                .count("push_property_left_out", excess as u64);
        }
        let query = query.iter().take(MAX_QUERY_PROPERTIES);
        let properties = Properties {
            content_type: content_type.map(mqtt_text),
            user: query
                .map(|(name, value)| (mqtt_text(name), mqtt_text(value)))
                .chain(self.request.forwarded_headers())
                .collect(),
            ..Properties::default()
        };
        Ok(Arrival {
            source: self.source()?.clone(),
            intake: self.inbound.intake.clone(),
            now: self.now,
            signed: claim.signed_time(),
            properties: (properties != Properties::default()).then(|| properties.into()),
        })
    }

    /// For a source whose payload is `raw` or `json`.
    async fn store_message(
        &self,
        claim: &Claim<'_>,
        body: Bytes,
        query: Vec<(String, String)>,
    ) -> Result<Receipt, Rejection> {
        let source = self.source()?;
        let fields = &source.stored.fields;
        let is_query = self.request.method() == Method::GET
            || fields.payload == Payload::Json && body.trim_ascii().is_empty();
        let Content {
            payload,
            content_type,
            left_out,
        } = match fields.payload {
            Payload::Json if is_query => Content::from_form(Form::from_iter(query.clone())),
            _ if is_query => Content::json(Form::from_iter(query.clone()).to_json()),
            Payload::Json => Content::as_json(&self.request, body)?,
            _ => Content::raw(&self.request, body),
        };

        let labels = claim.labels(&payload);
        let in_query = query.iter().find(|(name, value)| {
            Some(name) == fields.event_query.as_ref() && !value.trim().is_empty()
        });
        let in_path = self
            .request
            .event_in_path()
            .filter(|event| !source.verifier.is_secret_in(event));
        let event_type = in_query
            .map(|(_, value)| Cow::from(value))
            .or(in_path)
            .or(labels.event_type);
        let levels = event_type
            .map(|text| topic::levels_from(&text))
            .unwrap_or_default();
        let id = labels.id.map(String::from);

        let arrival = self.arrival(claim, content_type.as_deref(), query)?;
        let size = payload.len();
        let plan = move || arrival.publish_once(arrival.message(&levels, payload), id.as_deref());
        let duplicate = self.commit(compute(size, plan).await?).await?;
        Ok(Receipt::Message {
            duplicate,
            left_out,
        })
    }

    /// For a source whose payload is `batch`.
    async fn store_push(
        &self,
        claim: &Claim<'_>,
        body: Bytes,
        query: Vec<(String, String)>,
    ) -> Result<Receipt, Rejection> {
        if self.request.event_in_path().is_some() {
            let cause = "the path goes on after /ingest, and a batch source has no event types; end the URL there";
            return Err(Rejection::Unusable(cause.into()));
        }
        let arrival = self.arrival(claim, Some(JSON), query)?;
        let body = body::form_payload(&self.request, &body).unwrap_or(body);
        let size = body.len();
        let source = arrival.source.clone();
        let now = self.now;
        // A push runs through more code than the CPU caches. This lets the waiting pushes take each half together.
        tokio::task::yield_now().await;
        let push = compute(size, move || {
            Push::read(&body, &source.stored.fields.name, now, new_id)
        })
        .await?;
        match push.map_err(|cause| Rejection::Unusable(cause.to_string()))? {
            Push::Ping => Ok(Receipt::Batch {
                counts: Counts::default(),
                unknown_fields: Default::default(),
            }),
            Push::Batch(batch, id) => {
                let id = id.or_else(|| claim.id_in_header().map(String::from));
                self.store_batch(arrival, batch, id, size).await
            }
            Push::Event { topic, envelope } => {
                let message = arrival.message(&format!("event/{topic}"), envelope.json.into());
                let duplicate = self
                    .commit(arrival.publish_once(message, Some(&envelope.id)))
                    .await?;
                Ok(Receipt::Message {
                    duplicate,
                    left_out: envelope.left_out,
                })
            }
        }
    }

    async fn store_batch(
        &self,
        arrival: Arrival,
        batch: Batch,
        id: Option<String>,
        size: usize,
    ) -> Result<Receipt, Rejection> {
        let import =
            Arc::new(compute(size, move || Import::new(arrival, batch, id.as_deref())).await?);
        let mut expected = import.verdict_if_all(Novelty::New);
        // After the second round, the verdict changes again only if another push has just stored the same records.
        let collision = loop {
            let receipt = import.receipt(&expected);
            let import = import.clone();
            let write = compute(size, move || import.plan(expected)).await?;
            match self.commit(write).await? {
                Committed::Stored => return Ok(receipt),
                Committed::Unexpected(verdict) => expected = verdict,
                Committed::Collision(collision) => break collision,
            }
        };
        let queue = self.active()?.outbox.queue.clone();
        let cause = tokio::task::spawn_blocking(move || collision.describe(&queue)).await;
        Err(cause.map_or(CANNOT_STORE, |cause| Rejection::Unusable(cause.to_string())))
    }

    async fn commit<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Txn) -> mqhook_store::Result<T> + Send + 'static,
    ) -> Result<T, Rejection> {
        let queue = &self.active()?.outbox.queue;
        if queue.is_over_share() {
            return Err(CANNOT_STORE);
        }
        let queue = queue.id();
        tracing::debug!(source = self.request.source, "storing a push");
        // The source may have been deleted meanwhile.
        let write_if_it_exists =
            move |txn: &mut Txn| txn.ledger(queue).is_some().then(|| write(txn)).transpose();
        match self.inbound.store.admit(write_if_it_exists).await {
            Ok(Some(stored)) => Ok(stored),
            Ok(None) => Err(Refusal::UnknownSource.into()),
            Err(_) => Err(CANNOT_STORE),
        }
    }
}

/// Does `work` on a body of `size` bytes without holding up other requests.
async fn compute<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Rejection> {
    if size <= LARGEST_INLINE {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| CANNOT_STORE)
}

/// Slack checks a new URL by sending a challenge, which it wants back.
fn slack_handshake(body: &[u8]) -> Option<Reply> {
    let body = Object::parse(body).ok()?;
    if body.get("type")?.text()? != "url_verification" {
        return None;
    }
    let challenge = json!({"challenge": body.get("challenge")?.text()?});
    Some(Reply::ok(JSON, challenge.to_string()))
}
