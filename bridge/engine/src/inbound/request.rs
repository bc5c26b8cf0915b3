//! The head of a push.

use std::{borrow::Cow, net::IpAddr};

use http::{Method, request::Parts, uri::Authority};
use mqhook_core::{
    hops, topic, trace,
    verify::{Head, Verifier},
};
use percent_encoding::percent_decode_str;

use super::form;

const PATH_START: &str = "/api/v1/sources/";

/// Where a source's pushes go, on the ingest port.
pub fn ingest_path(source: &str) -> String {
    format!("{PATH_START}{source}/ingest")
}

pub struct Request<'a> {
    head: &'a Parts,
    /// From the path, so any text.
    pub(super) source: &'a str,
    /// What follows `/ingest` in the path: nothing, or a slash and more.
    subpath: &'a str,
    pub(super) from: IpAddr,
    /// The source's `public_url`.
    pub(super) public_url: Option<String>,
}

impl<'a> Request<'a> {
    /// `None` if the path is not one for pushes.
    pub fn new(head: &'a Parts, from: IpAddr) -> Option<Self> {
        let (source, rest) = head.uri.path().strip_prefix(PATH_START)?.split_once('/')?;
        let subpath = rest.strip_prefix("ingest")?;
        (subpath.is_empty() || subpath.starts_with('/')).then_some(Self {
            head,
            source,
            subpath,
            from,
            public_url: None,
        })
    }

    pub(super) fn method(&self) -> &Method {
        &self.head.method
    }

    fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    /// The event type that the path names after `/ingest/`.
    pub(super) fn event_in_path(&self) -> Option<Cow<'a, str>> {
        let event = self.subpath.trim_matches('/');
        (!event.is_empty()).then(|| percent_decode_str(event).decode_utf8_lossy())
    }

    /// The first parameter of this name. It may hold a secret.
    pub(super) fn parameter(&self, wanted: &str) -> Option<String> {
        let mut pairs = form::pairs(self.query().as_bytes());
        pairs.find_map(|(name, value)| (name == wanted).then_some(value))
    }

    /// The query's parameters that may be published: all but `token`, and any that holds a secret of the source.
    pub(super) fn public_query(&self, verifier: &Verifier) -> Vec<(String, String)> {
        let is_public = |(name, value): &(String, String)| {
            !name.eq_ignore_ascii_case("token")
                && !verifier.is_secret_in(name)
                && !verifier.is_secret_in(value)
        };
        form::pairs(self.query().as_bytes())
            .filter(is_public)
            .collect()
    }

    /// The user properties that come from headers: the trace context, and the count of hops if the sender is an mqhook.
    pub(super) fn forwarded_headers(&self) -> impl Iterator<Item = (String, String)> {
        let trace = trace::from_headers(|name| self.header(name));
        let count = self
            .header(hops::HEADER)
            .and_then(|count| count.trim().parse::<u64>().ok());
        trace.chain(count.map(|count| (hops::HEADER.into(), count.min(u8::MAX.into()).to_string())))
    }

    /// Whether it has anything like a signature or token, under any scheme.
    pub(super) fn has_credentials(&self) -> bool {
        const WORDS: [&str; 5] = ["authorization", "signature", "hmac", "token", "secret"];
        let mut names = self.head.headers.keys().map(|name| name.as_str());
        self.query_token().is_some()
            || names.any(|name| WORDS.iter().any(|word| name.contains(word)))
    }
}

/// Replaces the characters over which a broker may close the connection, such as line breaks, with spaces.
pub(super) fn mqtt_text(text: &str) -> String {
    if topic::has_forbidden(text) {
        text.replace(topic::is_forbidden, " ")
    } else {
        text.into()
    }
}

impl Head for Request<'_> {
    fn header(&self, name: &str) -> Option<&str> {
        // A push has few headers, so this costs less than parsing and hashing the name does.
        let is_named = |known: &str| {
            let lower_case = name.bytes().map(|byte| byte.to_ascii_lowercase());
            known.len() == name.len() && known.bytes().eq(lower_case)
        };
        let (_, value) = self
            .head
            .headers
            .iter()
            .find(|(known, _)| is_named(known.as_str()))?;
        str::from_utf8(value.as_bytes()).ok()
    }

    /// A `+` stays a `+`, since people paste base64 secrets into URLs as they are.
    fn query_token(&self) -> Option<Cow<'_, str>> {
        let token = self
            .query()
            .split('&')
            .find_map(|parameter| parameter.strip_prefix("token="))?;
        Some(percent_decode_str(token).decode_utf8_lossy())
    }

    /// Both `https` and `http`, since a proxy may have ended the TLS. Each comes with and without the port, since Twilio
    /// signs either form.
    fn urls(&self) -> Vec<String> {
        let query = self
            .head
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let public = self
            .public_url
            .as_deref()
            .and_then(|url| url.parse::<http::Uri>().ok());
        let (hosts, path) = match &public {
            Some(url) => {
                let path = match self.subpath {
                    "" => url.path().to_owned(),
                    subpath => [url.path().trim_end_matches('/'), subpath].concat(),
                };
                (vec![url.authority().map(Authority::as_str)], path)
            }
            None => {
                let forwarded = self
                    .header("x-forwarded-host")
                    .and_then(|hosts| hosts.split(',').next());
                (
                    vec![forwarded, self.header("host")],
                    self.head.uri.path().to_owned(),
                )
            }
        };
        let mut urls = Vec::new();
        for authority in hosts
            .into_iter()
            .flatten()
            .filter_map(|host| host.trim().parse::<Authority>().ok())
        {
            let host = authority.host();
            for (scheme, usual_port) in [("https", 443), ("http", 80)] {
                let port = authority.port_u16().unwrap_or(usual_port);
                urls.push(format!("{scheme}://{host}{path}{query}"));
                urls.push(format!("{scheme}://{host}:{port}{path}{query}"));
            }
        }
        urls
    }
}
