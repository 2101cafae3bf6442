//! The tools interface, which has no variables, categories or events.
//!
//! Its functions return codes of their own, and call no error handler. One that reads no argument
//! declares none, which the calling conventions of 64-bit Linux allow.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::argument::Argument;

const NOT_INITIALIZED: c_int = 1003;
const INVALID: c_int = 1006;
const INVALID_INDEX: c_int = 1007;
const INVALID_SESSION: c_int = 1009;
const INVALID_HANDLE: c_int = 1010;
const INVALID_NAME: c_int = 1011;

/// Sessions hold nothing, so they are all the same.
const SESSION: usize = 1;
const ALL_HANDLES: usize = 1;

static USERS: AtomicUsize = AtomicUsize::new(0);

fn answer(code: impl FnOnce() -> c_int) -> c_int {
    if USERS.load(Relaxed) == 0 { NOT_INITIALIZED } else { code() }
}

fn give<T: Copy>(to: Out<T>, value: T) -> c_int {
    answer(|| to.check("").and_then(|()| to.set(value)).map_or(INVALID, |()| 0))
}

export_plain!(
    fn T_init_thread(required: c_int, provided: Out<c_int>) -> c_int {
        USERS.fetch_add(1, Relaxed);
        give(provided, required)
    }

    fn T_finalize() -> c_int {
        USERS
            .fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1))
            .map_or(NOT_INITIALIZED, |_| 0)
    }

    fn T_pvar_session_create(session: Out<usize>) -> c_int {
        give(session, SESSION)
    }

    fn T_pvar_session_free(session: Out<usize>) -> c_int {
        let is_valid = session.check("").is_ok() && session.get() == SESSION;
        if is_valid { give(session, 0) } else { answer(|| INVALID_SESSION) }
    }
);

macro_rules! alike {
    ($($arguments:tt $body:block: $($name:ident)*;)*) => {$($(
        export_plain!(fn $name $arguments -> c_int $body);
    )*)*};
}

alike! {
    (count: Out<c_int>) { give(count, 0) }:
        T_category_changed T_category_get_num T_cvar_get_num T_event_get_num T_pvar_get_num T_source_get_num;
    (session: usize, handle: usize) {
        answer(|| match (session, handle) {
            (SESSION, ALL_HANDLES) => 0,
            (SESSION, _) => INVALID_HANDLE,
            _ => INVALID_SESSION,
        })
    }: T_pvar_reset T_pvar_start T_pvar_stop;
    () { answer(|| INVALID_NAME) }: T_category_get_index T_cvar_get_index T_event_get_index T_pvar_get_index;
    () { answer(|| INVALID_INDEX) }:
        T_category_get_categories T_category_get_cvars T_category_get_events T_category_get_info
        T_category_get_num_events T_category_get_pvars T_cvar_get_info T_cvar_handle_alloc
        T_event_get_info T_event_handle_alloc T_pvar_get_info T_pvar_handle_alloc T_source_get_info
        T_source_get_timestamp;
    () { answer(|| INVALID_HANDLE) }:
        T_cvar_handle_free T_cvar_read T_cvar_write T_enum_get_info T_enum_get_item
        T_event_callback_get_info T_event_callback_set_info T_event_copy T_event_get_source
        T_event_get_timestamp T_event_handle_free T_event_handle_get_info T_event_handle_set_info
        T_event_read T_event_register_callback T_event_set_dropped_handler T_pvar_handle_free
        T_pvar_read T_pvar_readreset T_pvar_write;
}
