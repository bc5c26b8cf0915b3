//! Keys and values that survive a power cut, and whose damage is noticed.
//!
//! A commit is made durable in a journal, and kept in memory with the others of its *round*. A full round is *filed*
//! by a thread of its own, while the next round goes to the second journal. Filing packs bulky values into the blocks
//! of append-only message files, and gives sled the small values and the pointers. Opening files what the journals
//! still hold, which does no harm if sled has some of it already.

mod committer;
mod filer;
mod files;
mod frame;
mod guard;
mod image;
mod inventory;
mod journal;
mod read;
mod scan;
pub mod spare;
mod tree;
mod values;

pub use self::{
    committer::{Committer, Sizes},
    filer::{Footprint, Room},
    files::{Files, MESSAGES, Place, Pointer},
    frame::{Effort, Encoded, Frame, compressed_size, frames},
    guard::{STEP_TIMEOUT, open_sled, sled_call, watched},
    image::Image,
    journal::{JOURNALS, Journal, LAST_COMMIT, read_if_there},
    read::Disk,
    tree::{Slot, Summary, Tree},
    values::{Op, Values, apply, ops, take_bytes},
};
