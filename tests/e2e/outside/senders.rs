//! Pushes signed by the senders' own packages.
