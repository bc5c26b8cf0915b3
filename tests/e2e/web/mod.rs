//! The web admin over plain HTTP. `outside::browser` drives it in Chromium.

mod access;
pub mod admin;
mod sources;
mod traffic;
mod webhooks;
