//! Reads packets with rumqttd's two codecs, with guards where they would panic or misread.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use mqhook_core::{
    incidents::Kind,
    message::{Message, Properties, Qos},
    time::UnixMillis,
    topic,
};
use rumqttd::protocol::{
    self, DisconnectReasonCode, Packet, Protocol, PublishProperties, QoS, v4::V4, v5::V5,
};

pub use crate::framing::Version;
use crate::{
    aliases,
    framing::{Dialect, flaw},
};

/// A packet up to this size can always be read. A larger one may have to wait for room.
pub const SMALL_PACKET: usize = 4 << 10;
/// The most bytes that one read takes, apart from the rest of a large packet.
pub const MAX_READ: usize = 64 << 10;
/// A payload up to this size is copied, so that it does not keep the read buffer alive. A larger one has a buffer to
/// itself.
const LARGEST_COPIED: usize = SMALL_PACKET + MAX_READ;

/// How a client wants to be spoken to.
#[derive(Clone, Copy)]
pub struct ClientOptions {
    pub dialect: Dialect,
    pub max_topic_aliases: u16,
    pub keep_alive: Duration,
    pub receive_maximum: Option<u16>,
    pub max_packet_size: Option<u32>,
}

/// Why the broker ends a connection. An MQTT 5 client is told.
#[derive(Clone, Debug)]
pub struct DisconnectReason {
    pub code: DisconnectReasonCode,
    pub text: String,
    /// The kind of incident to report, if an operator must act.
    pub incident: Option<Kind>,
}

impl DisconnectReason {
    pub fn new(code: DisconnectReasonCode, text: impl ToString) -> Self {
        Self {
            code,
            text: text.to_string(),
            incident: None,
        }
    }

    pub fn reported_as(self, kind: Kind) -> Self {
        Self {
            incident: Some(kind),
            ..self
        }
    }

    pub fn store_failed(error: mqhook_store::Error) -> Self {
        Self::new(DisconnectReasonCode::ImplementationSpecificError, error)
            .reported_as("broker_store_failed")
    }

    pub fn violation(code: DisconnectReasonCode, text: impl ToString) -> Self {
        Self::new(code, text).reported_as("protocol_error")
    }

    pub fn protocol(text: impl ToString) -> Self {
        Self::violation(DisconnectReasonCode::ProtocolError, text)
    }

    fn malformed(text: impl ToString) -> Self {
        Self::violation(DisconnectReasonCode::MalformedPacket, text)
    }
}

/// The part of a PUBLISH that concerns only the two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct PublishHeader {
    pub qos: Qos,
    pub packet_id: u16,
    pub resent: bool,
}

impl PublishHeader {
    fn new(header: u8, packet_id: u16) -> Self {
        Self {
            qos: to_qos(protocol::qos(header >> 1 & 3).unwrap_or_default()),
            packet_id,
            resent: header & 8 != 0,
        }
    }
}

pub enum Frame {
    Publish(Message, PublishHeader),
    /// A resent PUBLISH that is over the size limit. Its bytes are skipped.
    Oversize(PublishHeader),
    Other(Box<Packet>),
}

pub fn to_qos(qos: QoS) -> Qos {
    match qos {
        QoS::AtMostOnce => Qos::AtMostOnce,
        QoS::AtLeastOnce => Qos::AtLeastOnce,
        QoS::ExactlyOnce => Qos::ExactlyOnce,
    }
}

pub fn seconds(interval: u32) -> Duration {
    Duration::from_secs(interval.into())
}

pub struct Decoder {
    dialect: Dialect,
    aliases: aliases::Incoming,
    max_packet_size: usize,
    skipping: usize,
}

/// The lengths of the fixed header and of the whole packet, once the header is there.
pub fn lengths(input: &[u8]) -> Result<Option<(usize, usize)>, DisconnectReason> {
    match protocol::v4::length(input.get(1..).unwrap_or_default().iter()) {
        Ok((digits, rest)) => Ok(Some((1 + digits, 1 + digits + rest))),
        Err(protocol::Error::InsufficientBytes(_)) => Ok(None),
        Err(_) => Err(DisconnectReason::malformed(
            "the length of a packet is not valid",
        )),
    }
}

/// The packet id of a PUBLISH at QoS 1 or 2, once that much of its body is there.
fn packet_id_of(header: u8, mut body: &[u8]) -> Option<u16> {
    if !matches!(header, 0x32..=0x35 | 0x3A..=0x3D) {
        return None;
    }
    let topic_length = body.try_get_u16().ok()?;
    body.get(topic_length.into()..)?.try_get_u16().ok()
}

impl Decoder {
    pub fn new(dialect: Dialect, max_packet_size: usize) -> Self {
        Self {
            dialect,
            aliases: Default::default(),
            max_packet_size,
            skipping: 0,
        }
    }

    /// Takes the first packet out of `input`, once it is whole.
    pub fn decode(
        &mut self,
        input: &mut BytesMut,
        now: UnixMillis,
    ) -> Result<Option<Frame>, DisconnectReason> {
        let skipped = self.skipping.min(input.len());
        input.advance(skipped);
        self.skipping -= skipped;
        let Some((head, whole)) = lengths(input)? else {
            return Ok(None);
        };
        let header = self.dialect.standard_header(input[0]);
        input[0] = header;
        // The MQTT 5 codec panics on packets that only a server sends.
        if !matches!(
            header,
            0x10 | 0x30..=0x3F | 0x40 | 0x50 | 0x62 | 0x70 | 0x82 | 0xA2 | 0xC0 | 0xE0
        ) {
            return Err(DisconnectReason::malformed(format!(
                "no client sends a packet that starts with {header:#04x}"
            )));
        }
        if whole > self.max_packet_size {
            return self.oversize(&input[head..], header, whole);
        }
        if input.len() < whole {
            return Ok(None);
        }
        let mut frame = input.split_to(whole);
        let version = self.dialect.version;
        if let Some(flaw) = flaw(version, header, &frame[head..]) {
            return Err(DisconnectReason::malformed(flaw));
        }
        // The codec keeps it private.
        let packet_id = packet_id_of(header, &frame[head..]).unwrap_or(0);
        // The codec insists on the length of a DISCONNECT's properties, which the specification lets a client omit.
        if let [0xE0, 1, reason] = frame[..] {
            frame = BytesMut::from(&[0xE0, 2, reason, 0][..]);
        }
        let read = AssertUnwindSafe(|| match version {
            Version::V311 => V4.read_mut(&mut frame, whole),
            Version::V5 => V5.read_mut(&mut frame, whole),
        });
        match std::panic::catch_unwind(read)
            .unwrap_or(Err(protocol::Error::MalformedPacket))
            .map_err(|_| {
                DisconnectReason::malformed(format!(
                    "a packet that starts with {header:#04x} is malformed"
                ))
            })? {
            Packet::Publish(mut publish, properties) => {
                let mut topic = std::mem::take(&mut publish.topic);
                if let Some(alias) = properties.as_ref().and_then(|all| all.topic_alias) {
                    topic = self.aliases.resolve(alias, &topic).map_err(|cause| {
                        DisconnectReason::violation(DisconnectReasonCode::TopicAliasInvalid, cause)
                    })?;
                }
                let payload = std::mem::take(&mut publish.payload);
                let publish_header = PublishHeader::new(header, packet_id);
                let message = to_message(
                    &topic,
                    payload,
                    publish_header.qos,
                    publish.retain,
                    properties,
                    now,
                )?;
                Ok(Some(Frame::Publish(message, publish_header)))
            }
            packet => Ok(Some(Frame::Other(packet.into()))),
        }
    }

    /// The first time, the client is disconnected, as the specification says. Many then reconnect and send the same
    /// packet again, for ever. So a resent one is skipped, and never acknowledged as a success.
    fn oversize(
        &mut self,
        body: &[u8],
        header: u8,
        whole: usize,
    ) -> Result<Option<Frame>, DisconnectReason> {
        let topic_length = body
            .first_chunk()
            .map(|&length| u16::from_be_bytes(length).into());
        if !matches!(header, 0x3A..=0x3D) || topic_length > Some(topic::MAX_LENGTH) {
            let reason = format!(
                "a packet of {whole} bytes is over broker.max_packet_size, {}",
                self.max_packet_size
            );
            return Err(
                DisconnectReason::new(DisconnectReasonCode::PacketTooLarge, reason)
                    .reported_as("packet_too_large"),
            );
        }
        let packet_id = packet_id_of(header, body);
        self.skipping = packet_id.map_or(0, |_| whole);
        Ok(packet_id.map(|packet_id| Frame::Oversize(PublishHeader::new(header, packet_id))))
    }
}

pub fn to_message(
    topic: &[u8],
    payload: Bytes,
    qos: Qos,
    retain: bool,
    properties: Option<PublishProperties>,
    now: UnixMillis,
) -> Result<Message, DisconnectReason> {
    if properties
        .as_ref()
        .is_some_and(|properties| !properties.subscription_identifiers.is_empty())
    {
        return Err(DisconnectReason::protocol(
            "a client's PUBLISH cannot carry a subscription identifier",
        ));
    }
    let invalid = |cause: String| {
        DisconnectReason::violation(
            DisconnectReasonCode::TopicNameInvalid,
            format!("bad topic: {cause}"),
        )
    };
    let topic = str::from_utf8(topic).map_err(|cause| invalid(cause.to_string()))?;
    topic::check(topic).map_err(|cause| invalid(cause.to_string()))?;
    let properties = properties.map(|properties| Properties {
        payload_format: properties.payload_format_indicator,
        expires_at: properties
            .message_expiry_interval
            .map(|interval| now + seconds(interval)),
        content_type: properties.content_type,
        response_topic: properties.response_topic,
        correlation_data: properties.correlation_data.map(|data| data.to_vec()),
        user: properties.user_properties,
    });
    // A subscriber's library would drop its connection over these, and a persistent one would get them again.
    if let Some(Properties {
        content_type,
        response_topic,
        user,
        payload_format,
        ..
    }) = &properties
    {
        let mut texts = user
            .iter()
            .flat_map(|(key, value)| [key, value])
            .chain(content_type);
        let bad_topic = response_topic
            .as_ref()
            .is_some_and(|topic| topic::check(topic).is_err());
        if bad_topic || *payload_format > Some(1) || texts.any(|text| topic::has_forbidden(text)) {
            return Err(DisconnectReason::protocol(
                "a property of the message is not valid",
            ));
        }
    }
    let payload = if payload.len() <= LARGEST_COPIED {
        Bytes::copy_from_slice(&payload)
    } else {
        payload
    };
    Ok(Message {
        topic: topic.into(),
        payload,
        qos,
        retain,
        properties: properties.map(Arc::new),
    })
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_whole_packet_is_read_or_refused_and_never_waited_for(
            v5: bool, header: u8, body in vec(prop_oneof![4 => 0..4u8, 1 => any::<u8>()], 0..24),
        ) {
            let mut input = BytesMut::from(&[&[header, body.len() as u8], &body[..]].concat()[..]);
            let mut decoder = Decoder::new(Dialect::plain(if v5 { Version::V5 } else { Version::V311 }), 100);
            if let Ok(frame) = decoder.decode(&mut input, UnixMillis(0)) {
                prop_assert!(frame.is_some() && input.is_empty());
            }
        }
    }
}
