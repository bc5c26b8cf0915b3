//! From MQTT to webhooks.

mod cli;
mod definitions;
mod endpoints;
mod explain;
mod filters;
mod flow;
mod history;
mod matching;
mod outages;
mod presets;
mod recipes;
mod reports;
mod retries;
mod scene;
mod signing;
mod templates;
