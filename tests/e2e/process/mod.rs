//! Starting, stopping, crashing, settings and the disk.

mod admin;
mod backup;
mod crash;
mod disk;
mod lifecycle;
mod settings;
