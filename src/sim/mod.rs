//! A simulated job, for running the algorithms at any size.
