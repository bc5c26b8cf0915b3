//! HMAC-SHA256, and the three ways in which a webhook is signed.

use core::fmt::NumBuffer;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderName;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use utoipa::ToSchema;

use crate::secret::Secret;

/// How a secret becomes a key. It is never guessed from a `whsec_` prefix: kasas and Stripe use that text as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyForm {
    #[default]
    Text,
    WhsecBase64,
}

#[derive(Debug, thiserror::Error)]
#[error("this scheme needs a secret of the form whsec_<base64>")]
pub struct NotBase64;

/// A key that is ready to sign with.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl KeyForm {
    /// The bytes that key the HMAC.
    pub(crate) fn decode(self, secret: &Secret) -> Result<Vec<u8>, NotBase64> {
        const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
            &alphabet::STANDARD,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        let text = secret.expose();
        match self {
            Self::Text => Ok(text.into()),
            Self::WhsecBase64 => {
                let decoded = ANY_PADDING.decode(text.strip_prefix("whsec_").unwrap_or(text));
                decoded
                    .ok()
                    .filter(|bytes| !bytes.is_empty())
                    .ok_or(NotBase64)
            }
        }
    }
}

impl Key {
    pub fn new(secret: &Secret, form: KeyForm) -> Result<Self, NotBase64> {
        let bytes = form.decode(secret)?;
        Ok(Self(
            Hmac::new_from_slice(&bytes).expect("HMAC takes a key of any length"),
        ))
    }

    pub fn sign<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
        parts
            .into_iter()
            .fold(self.0.clone(), Mac::chain_update)
            .finalize()
            .into_bytes()
            .into()
    }
}

/// How a webhook's requests are signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = WebhookScheme)]
pub enum Scheme {
    #[default]
    Eagrai,
    Kasas,
    Standard,
}

/// What a signature and its headers speak of. `id` and `event` are fit for a header.
pub struct Signable<'a> {
    pub id: &'a str,
    pub event: &'a str,
    pub unix_seconds: u64,
    pub body: &'a [u8],
}

impl Scheme {
    pub fn key_form(self) -> KeyForm {
        if self == Self::Standard {
            KeyForm::WhsecBase64
        } else {
            KeyForm::Text
        }
    }

    /// Whether a request can carry the signatures of two secrets.
    pub fn allows_overlap(self) -> bool {
        self == Self::Standard
    }

    /// Gives `header` each header of a signed request. `previous` signs too, where the scheme allows an overlap.
    pub fn sign(
        self,
        key: &Key,
        previous: Option<&Key>,
        request: &Signable,
        mut header: impl FnMut(HeaderName, &str),
    ) {
        let Signable {
            id, event, body, ..
        } = *request;
        let mut digits = NumBuffer::new();
        let time = request.unix_seconds.format_into(&mut digits);
        header(const { HeaderName::from_static("webhook-id") }, id);
        let [time_name, event_name, signature_name] = match self {
            Self::Eagrai => [
                const { HeaderName::from_static("x-eagrai-clainne-timestamp") },
                const { HeaderName::from_static("x-eagrai-clainne-event") },
                const { HeaderName::from_static("x-eagrai-clainne-signature") },
            ],
            Self::Kasas => {
                header(const { HeaderName::from_static("x-kasas-event-id") }, id);
                [
                    const { HeaderName::from_static("x-kasas-timestamp") },
                    const { HeaderName::from_static("x-kasas-event") },
                    const { HeaderName::from_static("x-kasas-signature") },
                ]
            }
            Self::Standard => {
                let signed = [id.as_bytes(), b".", time.as_bytes(), b".", body];
                let item = |key: &Key| format!("v1,{}", STANDARD.encode(key.sign(signed)));
                header(const { HeaderName::from_static("webhook-timestamp") }, time);
                return header(
                    const { HeaderName::from_static("webhook-signature") },
                    &[key]
                        .into_iter()
                        .chain(previous)
                        .map(item)
                        .collect::<Vec<_>>()
                        .join(" "),
                );
            }
        };
        let mut signature =
            *b"sha256=0000000000000000000000000000000000000000000000000000000000000000";
        hex::encode_to_slice(key.sign([time.as_bytes(), b".", body]), &mut signature[7..])
            .expect("64 digits fit");
        header(time_name, time);
        header(event_name, event);
        header(
            signature_name,
            str::from_utf8(&signature).expect("hex is ASCII"),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn headers(scheme: Scheme, secret: &str) -> HashMap<String, String> {
        let key = Key::new(&secret.to_owned().into(), scheme.key_form()).unwrap();
        let request = Signable {
            id: "e1",
            event: "notify.x",
            unix_seconds: 1_790_000_000,
            body: b"{}",
        };
        let mut headers = HashMap::new();
        scheme.sign(&key, None, &request, |name, value| {
            assert!(headers.insert(name.to_string(), value.to_owned()).is_none())
        });
        headers
    }

    // The expected values come from `openssl dgst -sha256 -hmac`.
    #[test]
    fn the_whole_text_of_the_secret_keys_eagrai_and_kasas() {
        let expected = "sha256=0577663ca2c3694230c3584dac1ab04295a15b4ba431b8599026ce26c2bce332";
        assert_eq!(
            headers(Scheme::Eagrai, "whsec_c2VjcmV0")["x-eagrai-clainne-signature"],
            expected
        );
        assert_eq!(
            headers(Scheme::Kasas, "whsec_c2VjcmV0")["x-kasas-signature"],
            expected
        );
    }

    #[test]
    fn the_decoded_secret_keys_the_standard_scheme() {
        let headers = headers(Scheme::Standard, "whsec_c2VjcmV0");
        assert_eq!(
            headers["webhook-signature"],
            "v1,5AWwnDs36UWyz2BVQE6H+oyBJVRInH7uzUlrBYYg37w="
        );
        assert!(Key::new(&"not base64!".to_owned().into(), KeyForm::WhsecBase64).is_err());
    }
}
