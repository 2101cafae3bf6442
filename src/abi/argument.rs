//! The pointers and counts that C passes. Invariant C makes the pointers safe to follow.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use super::failure::{Class, Result, Route};
use super::rehearsal::{self, Reads};

/// Nothing is mapped below this address.
const NULL_PAGE: usize = 4096;

/// A parameter of an exported function.
pub trait Argument: Copy {
    /// Runs before the function does anything.
    #[inline(always)]
    fn check(self, _name: &str) -> Result {
        Ok(())
    }

    /// Whom the function's failures go to, if this argument decides that.
    fn route(self) -> Option<Route> {
        None
    }

    /// Keeps a handle valid for a persistent request, though the program frees it.
    fn hold(self) -> Option<Hold> {
        None
    }
}

pub type Hold = Box<dyn Send + Sync>;

/// A parameter of a persistent collective.
pub trait Keep: Argument + Send + Sync + 'static {
    /// The same, valid for as long as `holds` are.
    fn keep(self, _reads: &Reads, holds: &mut Vec<Hold>) -> Self {
        holds.extend(self.hold());
        self
    }
}

impl Keep for c_int {}
impl Keep for i64 {}
impl Keep for Address {}

impl<T: Keep> Keep for Array<T> {
    fn keep(self, reads: &Reads, holds: &mut Vec<Hold>) -> Self {
        let len = reads.iter().filter(|(address, _)| *address == self.addr()).map(|it| it.1).max();
        let values = self.read(len.unwrap_or(0)).unwrap_or_default();
        let mut copy = Vec::from_iter(values.iter().map(|value| value.keep(reads, holds)));
        let kept = Self(copy.as_mut_ptr());
        holds.push(Box::new(copy));
        kept
    }
}

/// A count, as an `int` or as 64 bits.
pub trait Integer:
    Argument + Into<i64> + From<c_int> + TryFrom<i64> + Send + Sync + 'static
{
    const IS_LARGE: bool = size_of::<Self>() > size_of::<c_int>();

    #[inline(always)]
    fn length(self, class: Class, name: &str) -> Result<usize> {
        natural(self.into(), class, name)
    }

    /// `MPI_UNDEFINED` if there is no length, or it does not fit.
    fn or_undefined(len: impl Into<Option<usize>>) -> Self {
        let len = len.into().and_then(|len| Self::try_from(i64::try_from(len).ok()?).ok());
        len.unwrap_or(super::constants::UNDEFINED.into())
    }
}

impl Integer for c_int {}
impl Integer for i64 {}

impl Argument for c_int {}
impl Argument for isize {}
impl Argument for i64 {}
impl Argument for usize {}
impl Argument for Address {}
impl<T: Copy> Argument for Array<T> {}

#[inline(always)]
pub fn not_null(is_null: bool, name: &str) -> Result {
    if is_null { Err(Class::Arg.because(format!("{name} is a null pointer"))) } else { Ok(()) }
}

/// `value` as a length, or a failure of `class`.
#[inline(always)]
pub fn natural<N>(value: N, class: Class, name: &str) -> Result<usize>
where
    N: TryInto<usize> + std::fmt::Display + Copy,
{
    value.try_into().map_err(|_| class.because(format!("{name} is negative: {value}")))
}

/// `value` as an index below `size`, or a failure of `class`.
#[inline(always)]
pub fn index(value: c_int, size: usize, class: Class, name: &str) -> Result<usize> {
    let index = usize::try_from(value).ok().filter(|&index| index < size);
    index.ok_or_else(|| class.because(format!("{name} {value} is out of range: there are {size}")))
}

/// One value that the function writes, and may read first. It is checked not to be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Argument for Out<T> {
    #[inline(always)]
    fn check(self, name: &str) -> Result {
        not_null(self.0.is_null(), name)
    }
}

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: it is not null, so by C it points to a value.
        unsafe { self.0.read() }
    }

    #[inline(always)]
    pub fn cell<'call>(self) -> &'call Cell<T> {
        // SAFETY: it is not null, so by C it points to a value that no other thread uses meanwhile.
        unsafe { &*self.0.cast::<Cell<T>>() }
    }

    /// It cannot fail, but is the last step of most functions.
    #[inline(always)]
    pub fn set(self, value: T) -> Result {
        // SAFETY: it is not null, so by C it points to room for a value.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// As many values as another argument says. It may be null if that is none.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array<T>(*mut T);

// SAFETY: only a persistent request moves one, which points to a copy that it holds.
unsafe impl<T> Send for Array<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Array<T> {}

impl<T: Copy> Array<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    #[inline(always)]
    pub fn addr(self) -> usize {
        self.0.addr()
    }

    #[inline]
    pub fn read<'call>(self, len: usize) -> Result<&'call [T]> {
        rehearsal::note_read(self.addr(), len);
        // SAFETY: by C there are `len` values, which stay as they are during the call.
        self.slice(len).map(|values| unsafe { &*values })
    }

    /// For an array that the function writes.
    #[inline]
    pub fn cells<'call>(self, len: usize) -> Result<&'call [Cell<T>]> {
        // SAFETY: by C there is room for `len` values, which no other thread uses during the call.
        self.slice(len).map(|values| unsafe { &*(values as *const [Cell<T>]) })
    }

    /// Writes as many of `values` as fit `room`.
    pub fn fill(self, room: usize, values: impl ExactSizeIterator<Item = T>) -> Result {
        self.cells(room.min(values.len()))?.iter().zip(values).for_each(|(to, it)| to.set(it));
        Ok(())
    }

    #[inline]
    fn slice(self, len: usize) -> Result<*mut [T]> {
        not_null(len > 0 && self.addr() < NULL_PAGE, "an array")?;
        let start = if len == 0 { std::ptr::dangling_mut() } else { self.0 };
        Ok(std::ptr::slice_from_raw_parts_mut(start, len))
    }
}

/// A string that ends in a zero, or room for one. It is checked not to be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(Array<c_char>);

impl Argument for Text {
    fn check(self, name: &str) -> Result {
        not_null(self.0.addr() == 0, name)
    }
}

impl Text {
    pub fn read(self) -> Vec<u8> {
        // SAFETY: it is not null, so by C it points to a string.
        unsafe { CStr::from_ptr(self.0.0) }.to_bytes().to_vec()
    }

    /// See [`Array::write_text`].
    pub fn write(self, text: impl AsRef<[u8]>, room: usize) -> Result<c_int> {
        self.0.write_text(text.as_ref(), room)
    }
}

impl Array<c_char> {
    pub fn text(self) -> Result<Text> {
        Text(self).check("a string").map(|()| Text(self))
    }

    /// Writes as much of `text` as fits `room` with its zero, and tells how much that was.
    pub fn write_text(self, text: &[u8], room: usize) -> Result<c_int> {
        let kept = &text[..text.len().min(room.saturating_sub(1))];
        self.fill(room, [kept, &[0]].concat().into_iter().map(|byte| byte as c_char))?;
        Ok(kept.len() as c_int)
    }
}

/// Where a buffer's displacements count from. Its datatype says which bytes are there.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub usize);

impl Address {
    pub const IN_PLACE: Self = Self(1);

    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 < NULL_PAGE
    }

    #[inline(always)]
    pub fn bytes(self, len: usize) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(self.0), len)
    }
}
