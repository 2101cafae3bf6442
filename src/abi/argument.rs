//! The pointers and counts that C passes. Invariant C makes the pointers safe to follow.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};

use super::failure::{Class, Result, Route};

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
}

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

impl<T: Copy> Array<T> {
    #[inline(always)]
    pub fn addr(self) -> usize {
        self.0.addr()
    }

    #[inline]
    pub fn read<'call>(self, len: usize) -> Result<&'call [T]> {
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
