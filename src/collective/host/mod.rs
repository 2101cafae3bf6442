//! Collectives among ranks that share memory.

use super::{Algorithm, Call};
use crate::error::Result;
use crate::link::Host;

pub(crate) fn handles(call: &Call) -> bool {
    call.kind == crate::wire::Kind::Barrier
}

pub(crate) async fn run(host: &impl Host, _: &Call, _: Option<Algorithm>) -> Result<Algorithm> {
    host.step().await?;
    Ok(Algorithm::Flat)
}
