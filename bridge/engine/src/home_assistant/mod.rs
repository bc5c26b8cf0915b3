//! mqhook as a device in Home Assistant, through MQTT discovery.

use serde::Deserialize;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HomeAssistantSettings {}
