//! Finding the other ranks.
