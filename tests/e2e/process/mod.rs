//! Starting, stopping, crashing, settings and the disk.

mod crash;
