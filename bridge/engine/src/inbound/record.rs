//! Counts each request to a source, and keeps the reasons for refusals.

use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use mqhook_core::{name::Name, verify::Refusal};

use super::{
    ingest::Ingest,
    receipt::{Accepted, Receipt},
    refusals::RefusedPush,
    rejection::Rejection,
};
use crate::ambient::now;

/// The incident of a signed push to a name that no source has. Its party is that name.
pub const UNKNOWN_SOURCE: &str = "unknown_source";

impl Ingest<'_> {
    /// Counts the push, and keeps the reason for the admin if it was refused.
    pub fn record(&self, outcome: &Result<Accepted, Rejection>) {
        let Some((active, _)) = &self.target else {
            return self.record_unknown_source();
        };
        match outcome {
            Ok(Accepted::Head) => {}
            Ok(accepted) => {
                tracing::debug!(source = self.request.source, from = %self.request.from, "accepted a push");
                active.accepted.fetch_add(1, Relaxed);
                active.last_accepted.store(self.now.0, Relaxed);
                active.streak.end();
                if let Accepted::Stored { receipt, .. } = accepted {
                    self.count_skipped(receipt);
                }
            }
            Err(rejection) => {
                let refused = self.refused(rejection);
                // One without a secret is closed, which needs no date.
                if !refused.probe && active.definition().stored.secrets.is_some() {
                    active.streak.extend(refused.at, &refused.error);
                }
                active
                    .refusals
                    .record(Some(self.request.source), rejection.code(), refused);
            }
        }
    }

    /// Whether nothing suggests that a sender made this request, as with a scanner, a browser or a link preview.
    fn is_probe(&self) -> bool {
        if self.is_meta_handshake() {
            return false;
        }
        let verifier = self.source().ok().map(|source| &source.verifier);
        let could_push = match *self.request.method() {
            Method::POST | Method::PUT | Method::PATCH => true,
            Method::GET => verifier.is_some_and(|verifier| verifier.takes_token()),
            _ => false,
        };
        let is_recognized = verifier.is_some_and(|verifier| verifier.recognizes(&self.request));
        !(could_push && (is_recognized || self.request.has_credentials()))
    }

    #[cold]
    fn refused(&self, rejection: &Rejection) -> RefusedPush {
        RefusedPush {
            at: now(),
            from: self.request.from,
            reason: rejection.code().into(),
            error: rejection.to_string(),
            probe: self.is_probe(),
        }
    }

    fn record_unknown_source(&self) {
        let rejection = Rejection::from(Refusal::UnknownSource);
        self.inbound
            .strays
            .record(None, rejection.code(), self.refused(&rejection));
        let name = self.request.source;
        if !self.is_probe() && name.parse::<Name>().is_ok() {
            let from = self.request.from;
            let problem = format!(
                "{from} pushes to the source {name}, which does not exist; create it, or mend the sender's URL"
            );
            self.inbound
                .store
                .incidents()
                .report(UNKNOWN_SOURCE, name, self.now, problem);
        }
    }

    /// Counts the parts of a stored push that were not published, or not understood.
    fn count_skipped(&self, receipt: &Receipt) {
        let skipped = match receipt {
            Receipt::Batch {
                counts,
                unknown_fields,
            } => [
                ("duplicate_transaction", counts.duplicate_transactions),
                ("unknown_batch_field", unknown_fields.len() as u64),
            ],
            Receipt::Message {
                duplicate,
                left_out,
            } => [
                ("duplicate_push", u64::from(*duplicate)),
                ("push_field_left_out", left_out.len() as u64),
            ],
        };
        for (kind, count) in skipped {
            if count > 0 {
                tracing::debug!(
                    source = self.request.source,
                    kind,
                    count,
                    "skipped part of a push"
                );
                self.inbound.store.incidents().count(kind, count);
            }
        }
    }
}
