//! What a rank that has left must keep, since the others on its host may still be using it.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::Endpoint;
use crate::actor::Actor;

/// Keeps the memory of a stopped `endpoint` and its `actors` until all its neighbours have hung up.
/// It waits for that for `patience` at most, and then leaves it to a thread.
pub(crate) fn keep(endpoint: Arc<Endpoint>, actors: Vec<Arc<Actor>>, patience: Duration) {
    if endpoint.shm.await_hang_ups(Some(patience)) {
        return;
    }
    // Without a thread, they stay for the life of the process.
    let remains = ManuallyDrop::new((endpoint, actors));
    let outlast = move || {
        while !remains.0.shm.await_hang_ups(None) {}
        drop(ManuallyDrop::into_inner(remains));
    };
    drop(thread::Builder::new().name("unisono-remains".into()).spawn(outlast));
}
