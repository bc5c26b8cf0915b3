//! From MQTT to webhooks.
