//! From pushes to MQTT.

mod batches;
mod bodies;
mod chain;
mod cli;
mod history;
mod port;
mod raw;
mod refusals;
mod secrets;
mod sender;
mod site;
