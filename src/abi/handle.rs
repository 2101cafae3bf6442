//! Handles, and the tables that hold their objects.
//!
//! A handle is a number, never a pointer, so a wild one is recognised and not followed. From the top
//! of its 32 bits come its kind, its slot's generation and its slot. Predefined handles have kind 0.
//! No operation on a table takes a lock.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::argument::{Argument, Hold, Keep, Out};
use super::failure::{Class, Failure, Result, Route};

const SLOT_BITS: u32 = 22;
const KIND_SHIFT: u32 = 28;
/// In a slot's count of holds: the program has freed the handle.
const FREED: u32 = 1 << 31;
const SLOT_MASK: u32 = (1 << SLOT_BITS) - 1;
const GENERATION_MASK: u32 = (1 << KIND_SHIFT) - 1 - SLOT_MASK;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Comm = 1,
    Datatype,
    Errhandler,
    Group,
    Info,
    Message,
    Op,
    Request,
    Win,
    File,
    Session,
}

/// What a handle can stand for.
pub trait Object: Sized + Send + Sync + 'static {
    const KIND: Kind;
    const NAME: &str;
    const NULL: usize;
    /// The class of a bad handle.
    const CLASS: Class;

    fn table() -> &'static Table<Self>;

    #[inline(always)]
    fn predefined(_handle: usize) -> Result<Option<&'static Self>> {
        Ok(None)
    }

    /// For an object that has an error handler.
    fn route(&self) -> Option<Route> {
        None
    }

    /// For a handle that is not valid.
    fn default_route() -> Option<Route> {
        None
    }
}

/// The members of [`Object`] that every kind has.
macro_rules! object {
    ($ty:ty, $kind:ident, $name:literal, null: $null:literal, class: $class:ident) => {
        const KIND: $crate::abi::handle::Kind = $crate::abi::handle::Kind::$kind;
        const NAME: &str = $name;
        const NULL: usize = $null;
        const CLASS: $crate::abi::failure::Class = $crate::abi::failure::Class::$class;

        #[inline(always)]
        fn table() -> &'static $crate::abi::handle::Table<Self> {
            static TABLE: $crate::abi::handle::Table<$ty> = $crate::abi::handle::Table::new();
            &TABLE
        }
    };
}
pub(super) use object;

#[repr(transparent)]
pub struct Handle<T>(pub usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Object> Argument for Handle<T> {
    fn route(self) -> Option<Route> {
        self.get().map_or_else(|_| T::default_route(), T::route)
    }

    fn hold(self) -> Option<Hold> {
        struct Held<T: Object>(Handle<T>);

        impl<T: Object> Drop for Held<T> {
            fn drop(&mut self) {
                if self.0.slot().is_some_and(|it| it.holds.fetch_sub(1, AcqRel) == FREED + 1) {
                    _ = self.0.end_holds();
                }
            }
        }

        self.get().ok().filter(|_| !self.is_predefined())?;
        self.slot()?.holds.fetch_add(1, Relaxed);
        Some(Box::new(Held(self)))
    }
}

impl<T: Object> Keep for Handle<T> {}

/// Room for a new handle, which is null if the call fails.
#[repr(transparent)]
pub struct New<T>(Out<Handle<T>>);

impl<T> Clone for New<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for New<T> {}

impl<T: Object> Argument for New<T> {
    #[inline(always)]
    fn check(self, name: &str) -> Result {
        self.0.check(name).and_then(|()| self.0.set(Handle::NULL))
    }
}

impl<T> std::ops::Deref for New<T> {
    type Target = Out<Handle<T>>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Object> Handle<T> {
    pub const NULL: Self = Self::from_bits(T::NULL);

    pub const fn from_bits(bits: usize) -> Self {
        Self(bits, PhantomData)
    }

    #[inline]
    pub fn new(object: T) -> Result<Self> {
        Ok(Vacancy::new()?.fill(object))
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == T::NULL
    }

    #[inline(always)]
    pub fn is_predefined(self) -> bool {
        self.0 >> KIND_SHIFT == 0
    }

    /// The object. The reference must not outlast the call that was given the handle.
    #[inline(always)]
    pub fn get(self) -> Result<&'static T> {
        let object = if self.is_predefined() {
            T::predefined(self.0)?
        } else {
            let slot = self.slot().filter(|slot| slot.live.load(Acquire) as usize == self.0);
            // SAFETY: a live slot is not written until it is freed, which by C is after this call.
            slot.and_then(|slot| unsafe { &*slot.object.get() }.as_ref())
        };
        object.ok_or_else(|| self.refusal())
    }

    /// Ends the handle.
    #[inline]
    pub fn remove(self) -> Result<T> {
        let bits = u32::try_from(self.0).ok().filter(|_| !self.is_predefined());
        let is_ours = |(bits, slot): &(u32, &Slot<T>)| {
            slot.live.compare_exchange(*bits, 0, Acquire, Relaxed).is_ok()
        };
        let (bits, slot) = bits.zip(self.slot()).filter(is_ours).ok_or_else(|| self.refusal())?;
        // SAFETY: we ended the slot's life, and it is not on the free list yet.
        let object = unsafe { &mut *slot.object.get() }.take();
        T::table().push_free(bits, slot);
        Ok(object.expect("a live slot has an object"))
    }

    /// Ends the handle, unless it is held: then the last to let go does.
    pub fn release(self) -> Result {
        let slot = self.freeable().map(|_| self.slot().expect("it has an object"))?;
        match slot.holds.fetch_or(FREED, AcqRel) {
            0 => self.end_holds(),
            FREED.. => Err(self.refusal()),
            _ => Ok(()),
        }
    }

    fn end_holds(self) -> Result {
        self.slot().inspect(|slot| slot.holds.store(0, Relaxed));
        self.remove().map(drop)
    }

    /// The object, if the program may free it.
    pub fn freeable(self) -> Result<&'static T> {
        if self.is_predefined() { Err(self.refusal()) } else { self.get() }
    }

    #[inline(always)]
    fn slot(self) -> Option<&'static Slot<T>> {
        T::table().slot(self.0 as u32 & SLOT_MASK)
    }

    #[cold]
    fn refusal(self) -> Failure {
        let (name, bits) = (T::NAME, self.0);
        T::CLASS.because(if self.is_null() {
            format!("the {name} is the null handle")
        } else if self.is_predefined() && matches!(T::predefined(bits), Ok(Some(_))) {
            format!("a predefined {name} cannot be freed")
        } else {
            format!("{bits:#x} is no {name}'s handle, or has been freed")
        })
    }
}

impl<T: Object> Out<Handle<T>> {
    #[inline]
    pub fn create(self, object: T) -> Result {
        self.set(Handle::new(object)?)
    }

    /// Ends the handle, and leaves the null handle in its place.
    #[inline]
    pub fn free(self) -> Result<T> {
        let object = self.get().remove()?;
        self.set(Handle::NULL).map(|()| object)
    }

    /// The same for a kind that persistent requests hold.
    pub fn release(self) -> Result {
        self.get().release().and_then(|()| self.set(Handle::NULL))
    }
}

/// A handle that is not valid until its object is there.
pub struct Vacancy<T: Object>(u32, &'static Slot<T>);

impl<T: Object> Vacancy<T> {
    #[inline]
    pub fn new() -> Result<Self> {
        let table = T::table();
        let place = table.pop_free().or_else(|| table.grow()).ok_or_else(|| {
            Class::NoMem.because(format!("there are {SLOT_MASK} {} handles, the limit", T::NAME))
        })?;
        let slot = table.slot(place & SLOT_MASK).expect("a free slot exists");
        Ok(Self((T::KIND as u32) << KIND_SHIFT | place, slot))
    }

    #[inline]
    pub fn handle(&self) -> Handle<T> {
        Handle::from_bits(self.0 as usize)
    }

    #[inline]
    pub fn fill(self, object: T) -> Handle<T> {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: the slot is neither live nor on the free list, so it is ours. It holds `None`.
        unsafe { this.1.object.get().write(Some(object)) };
        this.1.live.store(this.0, Release);
        this.handle()
    }
}

impl<T: Object> Drop for Vacancy<T> {
    fn drop(&mut self) {
        T::table().push_free(self.0, self.1);
    }
}

struct Slot<T> {
    /// The handle that is valid for it, or 0.
    live: AtomicU32,
    /// While it is free, the generation and number of the next free slot, or 0.
    next: AtomicU32,
    /// How many hold it besides the program.
    holds: AtomicU32,
    object: UnsafeCell<Option<T>>,
}

// SAFETY: `live` and the free list hand the object from one thread to the next.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// Slots are numbered from 1. Chunk `k` holds those from `2^k` on, so none ever moves.
pub struct Table<T> {
    chunks: [OnceLock<Box<[Slot<T>]>>; SLOT_BITS as usize],
    used: AtomicU32,
    /// The top of a Treiber stack, below a count of pushes that defeats the ABA problem.
    free: AtomicU64,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        let chunks = [const { OnceLock::new() }; SLOT_BITS as usize];
        Self { chunks, used: AtomicU32::new(0), free: AtomicU64::new(0) }
    }

    #[inline(always)]
    fn slot(&self, number: u32) -> Option<&Slot<T>> {
        let chunk = number.checked_ilog2()?;
        self.chunks[chunk as usize].get()?.get(number as usize - (1 << chunk))
    }

    #[cold]
    fn grow(&self) -> Option<u32> {
        let one_more = |used| (used < SLOT_MASK).then_some(used + 1);
        let number = self.used.fetch_update(Relaxed, Relaxed, one_more).ok()? + 1;
        let vacant =
            |_| Slot { live: 0.into(), next: 0.into(), holds: 0.into(), object: None.into() };
        let chunk = number.ilog2();
        self.chunks[chunk as usize].get_or_init(|| (0..1u32 << chunk).map(vacant).collect());
        Some(number)
    }

    #[inline]
    fn pop_free(&self) -> Option<u32> {
        let pop = |top: u64| {
            let next = self.slot(top as u32 & SLOT_MASK)?.next.load(Relaxed);
            Some(top >> 32 << 32 | u64::from(next))
        };
        self.free.fetch_update(AcqRel, Acquire, pop).ok().map(|top| top as u32)
    }

    /// Frees the slot of `handle`, for use in its next generation.
    #[inline]
    fn push_free(&self, handle: u32, slot: &Slot<T>) {
        let place = handle.wrapping_add(1 << SLOT_BITS) & GENERATION_MASK | handle & SLOT_MASK;
        let push = |top: u64| {
            slot.next.store(top as u32, Relaxed);
            Some(((top >> 32) + 1) << 32 | u64::from(place))
        };
        _ = self.free.fetch_update(AcqRel, Acquire, push);
    }
}
