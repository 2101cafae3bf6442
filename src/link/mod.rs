//! What an algorithm may ask of the world. The actor and the simulator each provide it.

mod host;
mod messages;

pub(crate) use host::{Host, Loan};
pub(crate) use messages::{Combiner, Link, Merge, Operand, SEGMENT, Segments};
