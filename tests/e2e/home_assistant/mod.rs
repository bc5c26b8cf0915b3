//! The Home Assistant device, as it shows on MQTT. `outside::home_assistant` has the real Home Assistant.

pub mod button;
mod discovery;
mod events;
pub mod stand_in;
