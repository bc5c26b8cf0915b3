//! What mqhook tells about itself: `status`, the retained health topics, Prometheus metrics and recent trends.
//!
//! All of it is read from counters that the engine keeps anyway, so the data paths pay nothing for it.

mod health;
mod metrics;
mod monitor;
mod standby;
mod status;
pub mod trends;

pub use self::{
    monitor::Monitor,
    standby::StandbyMonitor,
    status::{BrokerStatus, Status},
};
