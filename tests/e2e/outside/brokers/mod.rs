//! mqhook with Mosquitto, paho-mqtt and Docker Compose.

mod embedded;
mod external;
mod load;
pub mod mosquitto;
mod paho;
mod shipped;
