//! Writes packets with rumqttd's two codecs, with guards where they would panic or write a broken one.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use mqhook_core::{message::Message, time::UnixMillis};
use rumqttd::protocol::{
    ConnAck, ConnectReturnCode, Disconnect, DisconnectProperties, Packet, Protocol, PubRel,
    PubRelReason, Publish, PublishProperties, SubscribeReasonCode,
    v4::{V4, write_remaining_length},
    v5::V5,
};

use crate::{
    aliases::Alias,
    codec::{DisconnectReason, PublishHeader, Version},
    mailbox::CopyOptions,
};

/// A PUBLISH of `message` with `payload` in place of its own.
pub fn publish_packet(
    message: &Message,
    payload: Bytes,
    options: &CopyOptions,
    header: PublishHeader,
    alias: Option<Alias>,
    version: Version,
    now: UnixMillis,
) -> Packet {
    let flags = u8::from(header.resent) << 3 | (header.qos as u8) << 1 | u8::from(options.retain);
    let [high, low] = header.packet_id.to_be_bytes();
    // Only `deserialize` can set the private fields.
    let mut publish =
        Publish::deserialize(Bytes::copy_from_slice(&[0x30 | flags, high, low, 0, 0]));
    if !matches!(alias, Some(Alias::Known(_))) {
        publish.topic = Bytes::copy_from_slice(message.topic.as_bytes());
    }
    publish.payload = payload;
    let ids = &options.subscription_ids;
    let has_properties = message.properties.is_some() || !ids.is_empty() || alias.is_some();
    let properties = (has_properties && version == Version::V5).then(|| {
        let kept = message.properties.as_deref().cloned().unwrap_or_default();
        let seconds_left =
            |left: Duration| u32::try_from(left.as_millis().div_ceil(1000)).unwrap_or(u32::MAX);
        PublishProperties {
            payload_format_indicator: kept.payload_format,
            message_expiry_interval: message.time_to_live(now).map(seconds_left),
            topic_alias: alias.map(|(Alias::New(alias) | Alias::Known(alias))| alias),
            response_topic: kept.response_topic,
            correlation_data: kept.correlation_data.map(Bytes::from),
            user_properties: kept.user,
            subscription_identifiers: ids.iter().map(|&id| id as usize).collect(),
            content_type: kept.content_type,
        }
    });
    Packet::Publish(publish, properties)
}

pub fn release_packet(packet_id: u16) -> Packet {
    let release = PubRel {
        pkid: packet_id,
        reason: PubRelReason::Success,
    };
    Packet::PubRel(release, None)
}

impl DisconnectReason {
    /// The MQTT 5 codec writes a broken DISCONNECT unless it has a property, so there is always a reason string.
    pub fn into_packet(self) -> Packet {
        let properties = DisconnectProperties {
            session_expiry_interval: None,
            reason_string: Some(self.text),
            user_properties: Vec::new(),
            server_reference: None,
        };
        Packet::Disconnect(
            Disconnect {
                reason_code: self.code,
            },
            Some(properties),
        )
    }
}

impl Version {
    /// Writes a PUBLISH that has no payload as the start of one whose payload of `payload_len` bytes follows.
    pub fn encode_head(self, publish: Packet, payload_len: usize, out: &mut BytesMut) {
        let mut empty = BytesMut::new();
        self.encode(publish, &mut empty);
        // The remaining length has seven bits in each byte, and the eighth says that another byte follows.
        let digits = 1 + empty[1..].iter().take_while(|&&byte| byte >= 0x80).count();
        let rest = &empty[1 + digits..];
        out.put_u8(empty[0]);
        let written = write_remaining_length(out, rest.len() + payload_len);
        debug_assert!(written.is_ok(), "no message is too long for MQTT");
        out.put_slice(rest);
    }

    pub fn encode(self, packet: Packet, out: &mut BytesMut) {
        let written = match (self, packet) {
            (Self::V5, packet) => V5.write(packet, out),
            // The 3.1.1 codec panics on properties, and on codes that only MQTT 5 has.
            (_, Packet::Disconnect(..)) => return,
            (_, Packet::Publish(publish, _)) => V4.write(Packet::Publish(publish, None), out),
            (_, Packet::ConnAck(ack, _)) => V4.write(
                Packet::ConnAck(
                    ConnAck {
                        code: code_in_311(ack.code),
                        ..ack
                    },
                    None,
                ),
                out,
            ),
            (_, Packet::SubAck(mut ack, _)) => {
                for code in &mut ack.return_codes {
                    if !matches!(code, SubscribeReasonCode::Success(_)) {
                        *code = SubscribeReasonCode::Failure;
                    }
                }
                V4.write(Packet::SubAck(ack, None), out)
            }
            (_, packet) => V4.write(packet, out),
        };
        debug_assert!(
            written.is_ok(),
            "the broker builds only packets that can be written"
        );
    }
}

fn code_in_311(code: ConnectReturnCode) -> ConnectReturnCode {
    use ConnectReturnCode::*;
    match code {
        Success
        | RefusedProtocolVersion
        | ClientIdentifierNotValid
        | BadUserNamePassword
        | NotAuthorized => code,
        TopicNameInvalid => NotAuthorized,
        _ => ServiceUnavailable,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use mqhook_core::message::{Properties, Qos};
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;
    use crate::codec::{Decoder, Frame};

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_message_comes_out_as_it_went_in_whether_or_not_its_payload_is_copied(
            topic in "[aé$/]{1,100}", length in prop_oneof![0..300usize, 16_200..16_400usize], retain: bool,
            packet_id in 1u16.., user in vec(("[a-z]{0,3}", "[a-zé]{0,3}"), 0..3),
        ) {
            let now = UnixMillis(0);
            let properties = Some(Arc::new(Properties { user, expires_at: Some(UnixMillis(7000)), ..Properties::default() }));
            let message = Message { retain, properties, ..Message::new(topic, vec![7; length]) };
            let header = PublishHeader { qos: Qos::AtLeastOnce, packet_id, resent: false };
            let options = CopyOptions { qos: header.qos, retain, subscription_ids: Vec::new() };
            let packet = |payload| publish_packet(&message, payload, &options, header, None, Version::V5, now);

            let mut whole = BytesMut::new();
            Version::V5.encode(packet(message.payload.clone()), &mut whole);
            let mut in_parts = BytesMut::new();
            Version::V5.encode_head(packet(Bytes::new()), length, &mut in_parts);
            in_parts.put_slice(&message.payload);
            prop_assert_eq!(&whole, &in_parts);

            match Decoder::new(crate::framing::Dialect::plain(Version::V5), 20_000).decode(&mut whole, now) {
                Ok(Some(Frame::Publish(read, header))) => prop_assert_eq!((read, header.packet_id), (message, packet_id)),
                _ => prop_assert!(false, "not read back"),
            }
        }
    }
}
