//! Keys and attributes.

use std::sync::LazyLock;

use super::*;
use crate::abi::attribute::{DeleteFunction, Key};
use crate::abi::handle::Kind;
use crate::abi::spawn::APPLICATION;
use crate::abi::win::Win;

fn setting(name: &str) -> Option<c_int> {
    std::env::var(name).ok()?.trim().parse().ok()
}

/// The outer `None` is for a key that is not predefined.
fn of_comm(_: &Comm, key: c_int) -> Option<Option<Address>> {
    static NUMBER: LazyLock<c_int> = LazyLock::new(|| setting(APPLICATION).unwrap_or(0));
    static UNIVERSE: LazyLock<Option<c_int>> = LazyLock::new(|| setting("MPIEXEC_UNIVERSE_SIZE"));
    let found: &'static c_int = match key {
        TAG_UB => &c_int::MAX,
        IO => &ANY_SOURCE,
        HOST => &PROC_NULL,
        WTIME_IS_GLOBAL => &0,
        APPNUM => &NUMBER,
        LASTUSEDCODE => return Some(Some(Address::of(errors::LAST_USED.as_ptr()))),
        UNIVERSE_SIZE => return Some(UNIVERSE.as_ref().map(|size| Address::of(size))),
        _ => return None,
    };
    Some(Some(Address::of(found)))
}

fn of_win(win: &Win, key: c_int) -> Option<Option<Address>> {
    Some(Some(match key {
        WIN_BASE => win.base,
        WIN_SIZE => Address::of(&win.places[win.raw.comm.rank()].size),
        WIN_DISP_UNIT => Address::of(&win.unit),
        WIN_CREATE_FLAVOR => Address::of(&win.flavor),
        WIN_MODEL => Address::of(const { &WIN_UNIFIED }),
        _ => return None,
    }))
}

fn of_datatype(_: &Datatype, _: c_int) -> Option<Option<Address>> {
    None
}

macro_rules! attributes {
    ($($kind:ident $predefined:ident: $create:ident $free:ident $set:ident $get:ident $delete:ident;)*) => {$(
        export!(
            fn $create(copy: Address, delete: Option<DeleteFunction>, key: Out<c_int>, state: Address) -> Result {
                key.set(Key::create(Kind::$kind, copy, delete, state))
            }

            fn $free(key: Out<c_int>) -> Result {
                Key::free(Kind::$kind, key.get()).and_then(|()| key.set(0))
            }

            fn $set(object: Handle<$kind>, key: c_int, value: Address) -> Result {
                object.get()?.attributes.set(Kind::$kind, object.0, key, value)
            }

            fn $get(object: Handle<$kind>, key: c_int, value: Out<Address>, flag: Out<c_int>) -> Result {
                let object = object.get()?;
                let found = $predefined(object, key).map_or_else(|| object.attributes.get(Kind::$kind, key), Ok)?;
                flag.set(found.is_some().into()).and(found.map_or(Ok(()), |found| value.set(found)))
            }

            fn $delete(object: Handle<$kind>, key: c_int) -> Result {
                object.get()?.attributes.delete(Kind::$kind, object.0, key)
            }
        );
    )*};
}

attributes! {
    Comm of_comm: Comm_create_keyval Comm_free_keyval Comm_set_attr Comm_get_attr Comm_delete_attr;
    Comm of_comm: Keyval_create Keyval_free Attr_put Attr_get Attr_delete;
    Win of_win: Win_create_keyval Win_free_keyval Win_set_attr Win_get_attr Win_delete_attr;
    Datatype of_datatype: Type_create_keyval Type_free_keyval Type_set_attr Type_get_attr Type_delete_attr;
}
