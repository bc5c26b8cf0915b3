//! The embedded broker, and one mqhook as the external broker of another.
