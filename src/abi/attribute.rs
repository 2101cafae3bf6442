//! What a program attaches to communicators, datatypes and windows.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::argument::{Address, Argument};
use super::failure::{Class, Result, returned};
use super::handle::Kind;

/// The address of `MPI_COMM_DUP_FN` and its like.
const DUP_FN: usize = 1;

/// A key lasts until the program has freed it and no attribute has it.
static KEYS: Mutex<BTreeMap<c_int, (Weak<Key>, ProgramsHold)>> = Mutex::new(BTreeMap::new());

/// `None` once the program has freed the key.
type ProgramsHold = Option<Arc<Key>>;

type CopyFunction =
    unsafe extern "C" fn(usize, c_int, Address, Address, *mut Address, *mut c_int) -> c_int;
pub type DeleteFunction = unsafe extern "C" fn(usize, c_int, Address, Address) -> c_int;

impl Argument for Option<DeleteFunction> {}

pub struct Key {
    number: c_int,
    kind: Kind,
    copy: Address,
    delete: Option<DeleteFunction>,
    state: Address,
}

impl Key {
    pub fn create(
        kind: Kind,
        copy: Address,
        delete: Option<DeleteFunction>,
        state: Address,
    ) -> c_int {
        /// It starts above the predefined keys.
        static NEXT: AtomicI32 = AtomicI32::new(1024);
        let key = Arc::new(Self { number: NEXT.fetch_add(1, Relaxed), kind, copy, delete, state });
        KEYS.lock().unwrap().insert(key.number, (Arc::downgrade(&key), Some(key.clone())));
        key.number
    }

    fn find(kind: Kind, number: c_int) -> Result<Arc<Self>> {
        let key = KEYS.lock().unwrap().get(&number).and_then(|(key, _)| key.upgrade());
        let cause =
            || format!("{number} is no key that the program has made for this kind of object");
        key.filter(|key| key.kind == kind).ok_or_else(|| Class::Keyval.because(cause()))
    }

    pub fn free(kind: Kind, number: c_int) -> Result {
        let _key = Self::find(kind, number)?;
        let own = KEYS.lock().unwrap().get_mut(&number).and_then(|(_, own)| own.take());
        own.map(drop)
            .ok_or_else(|| Class::Keyval.because(format!("the key {number} has been freed")))
    }

    fn copy(&self, object: usize, value: Address) -> Result<Option<Address>> {
        match self.copy.0 {
            0 => Ok(None),
            DUP_FN => Ok(Some(value)),
            _ => {
                let (mut copy, mut is_copied) = (Address(0), 0);
                // SAFETY: by C it is a function of the type that the standard gives it.
                returned(unsafe {
                    let function =
                        std::mem::transmute::<*mut u8, CopyFunction>(self.copy.bytes(0).cast());
                    function(object, self.number, self.state, value, &mut copy, &mut is_copied)
                })?;
                Ok((is_copied != 0).then_some(copy))
            }
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        KEYS.lock().unwrap().remove(&self.number);
    }
}

/// One object's, oldest first. No lock is held during a callback, which may come back for more.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Arc<Key>, Address)>>);

impl Attributes {
    pub fn get(&self, kind: Kind, number: c_int) -> Result<Option<Address>> {
        Key::find(kind, number).map(|key| self.value_of(&key))
    }

    fn value_of(&self, key: &Key) -> Option<Address> {
        self.0.lock().unwrap().iter().find(|(known, _)| known.number == key.number).map(|it| it.1)
    }

    pub fn set(&self, kind: Kind, object: usize, number: c_int, value: Address) -> Result {
        let key = Key::find(kind, number)?;
        self.remove(object, &key).map(|()| self.0.lock().unwrap().push((key, value)))
    }

    pub fn delete(&self, kind: Kind, object: usize, number: c_int) -> Result {
        self.remove(object, &*Key::find(kind, number)?)
    }

    fn remove(&self, object: usize, key: &Key) -> Result {
        if let Some((value, delete)) = self.value_of(key).zip(key.delete) {
            // SAFETY: by C the function has the type that the standard gives it.
            returned(unsafe { delete(object, key.number, value, key.state) })?;
        }
        self.0.lock().unwrap().retain(|(known, _)| known.number != key.number);
        Ok(())
    }

    /// Deletes them all, newest first.
    pub fn clear(&self, object: usize) -> Result {
        let newest = || self.0.lock().unwrap().last().map(|(key, _)| key.clone());
        std::iter::from_fn(newest).try_for_each(|key| self.remove(object, &key))
    }

    /// Those of a duplicate of `object`.
    pub fn copy(&self, object: usize) -> Result<Self> {
        let (all, mut copies) = (self.0.lock().unwrap().clone(), Vec::new());
        for (key, value) in all {
            copies.extend(key.copy(object, value)?.map(|copy| (key, copy)));
        }
        Ok(Self(Mutex::new(copies)))
    }
}
