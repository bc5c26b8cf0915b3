use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{collection::vec, prelude::*, sample::select};

use super::*;
use crate::signature::{self, Key, Signable};

const NOW: u64 = 1_790_000_000;

struct Headers(Vec<(String, String)>);

impl Head for Headers {
    fn header(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    fn query_token(&self) -> Option<Cow<'_, str>> {
        self.header("?token").map(Cow::from)
    }

    fn urls(&self) -> Vec<String> {
        self.header("url").map(String::from).into_iter().collect()
    }
}

fn secret(byte: u8) -> Secret {
    Secret::from_entropy([byte; 32])
}

fn signed(scheme: signature::Scheme, secret: &Secret, unix_seconds: u64, body: &[u8]) -> Headers {
    let mut headers = Vec::new();
    let (key, request) = (
        Key::new(secret, scheme.key_form()).unwrap(),
        Signable {
            id: "1",
            event: "e",
            unix_seconds,
            body,
        },
    );
    scheme.sign(&key, None, &request, |name, value| {
        headers.push((name.to_string(), value.into()))
    });
    Headers(headers)
}

fn verify(
    preset: Preset,
    secrets: &[(Secret, Option<UnixMillis>)],
    headers: &Headers,
    body: &[u8],
) -> Result<(), Refusal> {
    let verifier =
        Verifier::new(&Scheme::Preset(preset), NamedHeaders::default(), secrets).unwrap();
    verifier
        .claim(headers, UnixMillis(NOW * 1000))?
        .verify(body)
}

#[test]
fn a_timestamp_may_be_300_seconds_off_either_way() {
    for (skew, expected) in [(-300, true), (300, true), (-301, false), (301, false)] {
        let headers = signed(
            signature::Scheme::Kasas,
            &secret(1),
            NOW.strict_add_signed(skew),
            b"{}",
        );
        let expected = if expected {
            Ok(())
        } else {
            Err(Refusal::ClockSkew(skew))
        };
        assert_eq!(
            verify(Preset::Kasas, &[(secret(1), None)], &headers, b"{}"),
            expected
        );
    }
}

#[test]
fn a_rotated_secret_works_until_its_overlap_ends() {
    let headers = signed(signature::Scheme::Eagrai, &secret(1), NOW, b"");
    let with_overlap_until = |second| {
        [
            (secret(2), None),
            (secret(1), Some(UnixMillis(second * 1000))),
        ]
    };
    assert_eq!(
        verify(Preset::Kasas, &with_overlap_until(NOW + 1), &headers, b""),
        Ok(())
    );
    assert_eq!(
        verify(Preset::Kasas, &with_overlap_until(NOW), &headers, b""),
        Err(Refusal::WrongSecret)
    );
    assert_eq!(
        verify(Preset::Kasas, &[], &headers, b""),
        Err(Refusal::NoSecret)
    );
}

#[test]
fn a_token_is_taken_from_each_usual_place() {
    let secrets = [("s3:cret".to_owned().into(), None)];
    let offer = |name: &str, value: &str| {
        verify(
            Preset::Token,
            &secrets,
            &Headers(vec![(name.into(), value.into())]),
            b"",
        )
    };
    assert_eq!(offer("Authorization", "Bearer s3:cret"), Ok(()));
    assert_eq!(
        offer(
            "Authorization",
            &format!("Basic {}", STANDARD.encode("anyone:s3:cret"))
        ),
        Ok(())
    );
    assert_eq!(offer("X-Gitlab-Token", "s3:cret"), Ok(()));
    assert_eq!(offer("?token", "s3:cret"), Ok(()));
    assert_eq!(offer("?token", "s3:cre"), Err(Refusal::WrongSecret));
    assert!(matches!(
        offer("Other", "s3:cret"),
        Err(Refusal::Missing(_))
    ));
}

#[test]
fn parameters_that_would_protect_nothing_are_refused() {
    for (table, cause) in [
        (
            r#"{"signature_header":"S","signed":"{ts}","timestamp":"header:T"}"#,
            "{body}",
        ),
        (r#"{"signature_header":"S","timestamp":"header:T"}"#, "{ts}"),
        (
            r#"{"signature_header":"S","signed":"{url}{body}"}"#,
            "may hold",
        ),
        (r#"{"signed":"{body}"}"#, "signature_header"),
    ] {
        let error = Verifier::new(
            &serde_json::from_str(table).unwrap(),
            NamedHeaders::default(),
            &[],
        )
        .err()
        .unwrap();
        assert!(error.cause.contains(cause), "{error}");
    }
}

fn headers(pairs: &[(&str, &str)]) -> Headers {
    Headers(
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
    )
}

// Test case 2 of RFC 2202 and of RFC 4231.
#[test]
fn a_table_chooses_the_hash_and_only_a_whole_signature_of_that_hash_counts() {
    let vectors = [
        ("sha1", "effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"),
        (
            "sha256",
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        (
            "sha512",
            "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea2505549758bf75c05a994a6d034f65f8f0e6fdcaeab1a34d4a6b4b636e070a38bce737",
        ),
    ];
    for (algorithm, right) in vectors {
        let table = serde_json::json!({"signature_header": "S", "algorithm": algorithm});
        let scheme = serde_json::from_value(table).unwrap();
        let secrets = [("Jefe".to_owned().into(), None)];
        let verifier = Verifier::new(&scheme, NamedHeaders::default(), &secrets).unwrap();
        for offered in vectors
            .map(|(_, signature)| signature)
            .into_iter()
            .chain([&right[..16], ""])
        {
            let head = headers(&[("S", offered)]);
            let claim = verifier.claim(&head, UnixMillis(0)).unwrap();
            assert_eq!(
                claim.verify(b"what do ya want for nothing?").is_ok(),
                offered == right
            );
        }
    }
}

// The signatures come from `RequestValidator` in Twilio's Python package.
#[test]
fn twilio_signs_the_url_with_the_sorted_fields_or_with_the_hash_of_the_body() {
    let secrets = [("auth token".to_owned().into(), None)];
    let form = "To=%2B353&Media=b&body=&Body=caf%C3%A9+ok&Media=a";
    let url = "https://example.com/in?a=1";
    let url_with_hash = "https://example.com/in?a=1&bodySHA256=44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";
    for (url, body, signature) in [
        (url, form, "xuywjHTmEIh5sKyHVLw9u4D3a4w="),
        (url, form, "97Ewc0MlRJfS61qzye/8Ohlfr2DhuafuNXe9j3pWI/c="),
        (url_with_hash, "{}", "j+mUKv3T8NTJJG4g+J2AO3bT4v0="),
    ] {
        let is_valid = |url: &str, body: &str| {
            let head = headers(&[("url", url), ("X-Twilio-Signature", signature)]);
            verify(Preset::Twilio, &secrets, &head, body.as_bytes()).is_ok()
        };
        assert!(is_valid(url, body), "{signature}");
        assert!(!is_valid(&url.replace("a=1", "a=2"), body));
        assert!(!is_valid(url, &format!("{body}&x=1")));
    }
}

#[test]
fn gitlab_sends_a_secret_token_or_signs_with_a_signing_token() {
    let scheme = Scheme::Preset(Preset::Gitlab);
    let plain = [("not base64!".to_owned().into(), None)];
    let verifier = Verifier::new(&scheme, NamedHeaders::default(), &plain).unwrap();
    let head = headers(&[
        ("X-Gitlab-Token", "not base64!"),
        ("X-Gitlab-Event", "Merge Request Hook"),
        ("Idempotency-Key", "k1"),
    ]);
    let labels = verifier.claim(&head, UnixMillis(0)).unwrap().labels(b"");
    assert_eq!(labels.id.unwrap(), "k1");
    assert_eq!(labels.event_type.unwrap(), "merge_request");

    let mut head = signed(signature::Scheme::Standard, &secret(1), NOW, b"{}");
    head.0.push(("X-Gitlab-Token".into(), "another".into()));
    assert_eq!(
        verify(Preset::Gitlab, &[(secret(1), None)], &head, b"{}"),
        Ok(())
    );
    assert_eq!(
        verify(Preset::Gitlab, &[(secret(1), None)], &head, b"[]"),
        Err(Refusal::WrongSecret)
    );
    assert_eq!(
        verify(Preset::Gitlab, &plain, &head, b"{}"),
        Err(Refusal::WrongSecret)
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_a_webhook_signs_is_accepted_until_one_bit_changes(
        (scheme, preset) in select(vec![
            (signature::Scheme::Eagrai, Preset::Kasas),
            (signature::Scheme::Kasas, Preset::Kasas),
            (signature::Scheme::Standard, Preset::Standard),
        ]),
        mut body in vec(any::<u8>(), 1..100),
        bit in any::<usize>(),
    ) {
        let (secrets, headers) = ([(secret(1), None)], signed(scheme, &secret(1), NOW, &body));
        prop_assert_eq!(verify(preset, &secrets, &headers, &body), Ok(()));
        let byte = bit / 8 % body.len();
        body[byte] ^= 1 << (bit % 8);
        prop_assert_eq!(verify(preset, &secrets, &headers, &body), Err(Refusal::WrongSecret));
    }

    #[test]
    fn no_made_up_header_is_accepted(value in "(t=(1790000000|-1|99999999999999999999),)?(v1=[0-9a-f]{0,64},?){0,3}.{0,3}") {
        let headers = Headers(vec![("Stripe-Signature".into(), value)]);
        prop_assert!(verify(Preset::Stripe, &[(secret(1), None)], &headers, b"body").is_err());
    }
}
