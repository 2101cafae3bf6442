//! What a message is made of, and how ranks tell each other which type they mean.

use std::any::{TypeId, type_name};
use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;

/// A value that travels as its bytes: a number, an `f16` or `bf16`, a complex number, or any
/// other [`bytemuck::Pod`] type.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// An element type's name on the wire: a built-in's number, or a user type's size and name hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeCode(pub u32);

/// An element type, erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ElementType {
    pub code: TypeCode,
    /// In bytes; never zero.
    pub size: usize,
}

macro_rules! built_ins {
    ($($code:literal $ty:ty $(| $alias:ty)?,)*) => {
        #[inline]
        fn built_in_code<T: 'static>() -> Option<u32> {
            let id = TypeId::of::<T>();
            $(if id == TypeId::of::<$ty>() $(|| id == TypeId::of::<$alias>())? {
                return Some($code);
            })*
            None
        }

        fn built_in_name(code: u32) -> Option<&'static str> {
            match code {
                $($code => Some(stringify!($ty)),)*
                _ => None,
            }
        }
    };
}

built_ins! {
    2 u8, 3 u16, 4 u32, 5 u64 | usize, 6 u128,
    7 i8, 8 i16, 9 i32, 10 i64 | isize, 11 i128,
    12 f16, 13 bf16, 14 f32, 15 f64, 16 Complex<f32>, 17 Complex<f64>,
}

fn is_in_path(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == ':'
}

fn last_segment(path: &str) -> &str {
    path.rsplit(':').next().unwrap_or(path)
}

fn plain_words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c| !is_in_path(c)).map(last_segment)
}

/// A type's name without its module paths.
pub(crate) fn without_paths(name: &str) -> String {
    name.split_inclusive(|c| !is_in_path(c)).map(last_segment).collect()
}

impl TypeCode {
    /// Plain bytes, which agree with every type.
    pub const UNTYPED: Self = Self(0);
    /// A serialized object.
    pub const OBJECT: Self = Self(1);
    const USER: u32 = 1 << 31;

    /// Leaves out module paths, so that two programs of one job may each declare the type.
    fn of_user_type(name: &str, size: usize) -> Self {
        // FNV-1a
        let hash = plain_words(name)
            .flat_map(str::bytes)
            .fold(0x811c_9dc5_u32, |h, b| (h ^ u32::from(b)).wrapping_mul(0x0100_0193));
        Self(Self::USER | (hash ^ hash << 16) & 0xffff_0000 | size as u32 & 0xffff)
    }

    #[inline]
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || self == Self::UNTYPED || other == Self::UNTYPED
    }
}

impl fmt::Display for TypeCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, built_in_name(self.0)) {
            (_, Some(name)) => f.write_str(name),
            (Self::UNTYPED, _) => f.write_str("bytes"),
            (Self::OBJECT, _) => f.write_str("object"),
            (Self(code), _) => write!(f, "user type {:04x} of {} bytes", code >> 16, code & 0xffff),
        }
    }
}

impl ElementType {
    pub const UNTYPED: Self = Self { code: TypeCode::UNTYPED, size: 1 };
    pub const OBJECT: Self = Self { code: TypeCode::OBJECT, size: 1 };

    #[inline]
    pub fn of<T: Element>() -> Self {
        const { assert!(size_of::<T>() > 0, "an element cannot be zero-sized") };
        let size = size_of::<T>();
        let code = built_in_code::<T>()
            .map_or_else(|| TypeCode::of_user_type(type_name::<T>(), size), TypeCode);
        Self { code, size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_type_is_known_by_its_name_and_size_but_not_its_path() {
        let code = TypeCode::of_user_type;
        assert_eq!(code("a::Pair<b::X>", 8), code("c::d::Pair<X>", 8));
        assert_ne!(code("a::Pair<f32>", 8), code("a::Pair<i32>", 8));
        assert_ne!(code("a::Pair", 8), code("a::Pair", 16));
    }

    #[test]
    fn built_ins_print_their_names() {
        assert_eq!(ElementType::of::<f64>().code.to_string(), "f64");
        assert_eq!(ElementType::of::<usize>(), ElementType::of::<u64>());
    }
}
