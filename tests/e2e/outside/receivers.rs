//! Receivers that check our signatures in other languages.
