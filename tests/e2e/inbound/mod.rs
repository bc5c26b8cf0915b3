//! From pushes to MQTT.
