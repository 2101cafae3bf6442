//! The predefined datatypes, as they are on 64-bit Linux.

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};

use Primitive::*;

use super::external::External;
use super::{Block, Datatype, Layout};
use crate::abi::constants::*;
use crate::abi::handle::{Handle, Object};

/// An element that predefined operators can combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Byte,
    /// Of so many bytes.
    Logical(u8),
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    LongDouble,
    ComplexF32,
    ComplexF64,
    ComplexLongDouble,
    FloatInt,
    DoubleInt,
    LongInt,
    IntInt,
    ShortInt,
    LongDoubleInt,
    FloatFloat,
    DoubleDouble,
}

/// A handle, and what follows `MPI_` in its name.
type Named = (usize, &'static str);

/// An element, its size and its alignment, and the datatypes that stand for it.
const BASIC: &[(Option<Primitive>, usize, usize, &[Named])] = &[
    (
        Some(I8),
        1,
        1,
        &[(0x240, "INT8_T"), (0x243, "CHAR"), (0x244, "SIGNED_CHAR"), (0x2c1, "INTEGER1")],
    ),
    (Some(I16), 2, 2, &[(0x208, "SHORT"), (0x248, "INT16_T"), (0x2c9, "INTEGER2")]),
    (
        Some(I32),
        4,
        4,
        &[
            (0x209, "INT"),
            (0x250, "INT32_T"),
            (0x23c, "WCHAR"),
            (0x219, "INTEGER"),
            (0x2d1, "INTEGER4"),
        ],
    ),
    (
        Some(I64),
        8,
        8,
        &[
            (0x20a, "LONG"),
            (0x20b, "LONG_LONG"),
            (0x258, "INT64_T"),
            (0x201, "AINT"),
            (0x202, "COUNT"),
            (0x203, "OFFSET"),
            (0x2d9, "INTEGER8"),
        ],
    ),
    (Some(U8), 1, 1, &[(0x241, "UINT8_T"), (0x245, "UNSIGNED_CHAR")]),
    (Some(U16), 2, 2, &[(0x20c, "UNSIGNED_SHORT"), (0x249, "UINT16_T")]),
    (Some(U32), 4, 4, &[(0x20d, "UNSIGNED"), (0x251, "UINT32_T")]),
    (
        Some(U64),
        8,
        8,
        &[(0x20e, "UNSIGNED_LONG"), (0x20f, "UNSIGNED_LONG_LONG"), (0x259, "UINT64_T")],
    ),
    (Some(Byte), 1, 1, &[(0x247, "BYTE")]),
    (Some(Logical(1)), 1, 1, &[(0x238, "C_BOOL"), (0x239, "CXX_BOOL"), (0x2c0, "LOGICAL1")]),
    (Some(Logical(2)), 2, 2, &[(0x2c8, "LOGICAL2")]),
    (Some(Logical(4)), 4, 4, &[(0x218, "LOGICAL"), (0x2d0, "LOGICAL4")]),
    (Some(Logical(8)), 8, 8, &[(0x2d8, "LOGICAL8")]),
    (Some(F16), 2, 2, &[(0x2ca, "REAL2")]),
    (Some(F32), 4, 4, &[(0x210, "FLOAT"), (0x21a, "REAL"), (0x2d2, "REAL4")]),
    (Some(F64), 8, 8, &[(0x214, "DOUBLE"), (0x21c, "DOUBLE_PRECISION"), (0x2da, "REAL8")]),
    (Some(LongDouble), 16, 16, &[(0x220, "LONG_DOUBLE")]),
    (
        Some(ComplexF32),
        8,
        4,
        &[
            (0x212, "C_FLOAT_COMPLEX"),
            (0x213, "CXX_FLOAT_COMPLEX"),
            (0x21b, "COMPLEX"),
            (0x2db, "COMPLEX8"),
        ],
    ),
    (
        Some(ComplexF64),
        16,
        8,
        &[
            (0x216, "C_DOUBLE_COMPLEX"),
            (0x217, "CXX_DOUBLE_COMPLEX"),
            (0x21d, "DOUBLE_COMPLEX"),
            (0x2e3, "COMPLEX16"),
        ],
    ),
    (
        Some(ComplexLongDouble),
        32,
        16,
        &[(0x224, "C_LONG_DOUBLE_COMPLEX"), (0x225, "CXX_LONG_DOUBLE_COMPLEX")],
    ),
    (None, 1, 1, &[(0x207, "PACKED"), (0x21e, "CHARACTER")]),
    (None, 4, 2, &[(0x2d3, "COMPLEX4")]),
    (None, 16, 16, &[(0x2e1, "INTEGER16"), (0x2e0, "LOGICAL16"), (0x2e2, "REAL16")]),
    (None, 32, 16, &[(0x2eb, "COMPLEX32")]),
];

/// The structs of a value and an index, with the sizes of both.
const PAIRS: &[(Named, Primitive, [usize; 2])] = &[
    ((0x228, "FLOAT_INT"), FloatInt, [4, 4]),
    ((0x229, "DOUBLE_INT"), DoubleInt, [8, 4]),
    ((0x22a, "LONG_INT"), LongInt, [8, 4]),
    ((0x22b, "2INT"), IntInt, [4, 4]),
    ((0x22c, "SHORT_INT"), ShortInt, [2, 4]),
    ((0x22d, "LONG_DOUBLE_INT"), LongDoubleInt, [16, 4]),
    ((0x230, "2REAL"), FloatFloat, [4, 4]),
    ((0x231, "2DOUBLE_PRECISION"), DoubleDouble, [8, 8]),
    ((0x232, "2INTEGER"), IntInt, [4, 4]),
];

/// By distance from the null handle.
pub static ALL: LazyLock<[Option<Datatype>; 256]> = LazyLock::new(|| {
    let mut all = [const { None }; 256];
    let mut define = |(handle, name): Named, layout: Layout| {
        let name = Mutex::new(format!("MPI_{name}").into());
        let datatype = Datatype { is_committed: true.into(), name, ..Datatype::new(layout, None) };
        all[handle - Datatype::NULL] = Some(datatype);
    };
    for &(primitive, size, align, names) in BASIC {
        names.iter().for_each(|&named| {
            define(named, Layout::basic(size, align, primitive, External::of(named.1, size, align)))
        });
    }
    for &(named, primitive, [value, index]) in PAIRS {
        let field = |offset: usize, size, name| {
            let basic = Layout::basic(size, size, Some(primitive), External::of(name, size, size));
            Block::new(offset as isize, 1, &basic.into())
        };
        let pair = Layout::of([
            field(0, value, named.1.trim_end_matches("_INT")),
            field(value.max(index), index, ""),
        ]);
        define(named, pair.and_then(Layout::padded).ok().expect("a pair is small"));
    }
    all
});

fn named(name: &str) -> Option<Handle<Datatype>> {
    let mut all = BASIC.iter().flat_map(|basic| basic.3).chain(PAIRS.iter().map(|pair| &pair.0));
    all.find(|named| named.1 == name).map(|named| Handle::from_bits(named.0))
}

/// Fortran's type of a class and a size.
pub fn matching(class: c_int, size: c_int) -> Option<Handle<Datatype>> {
    let class = match class {
        TYPECLASS_LOGICAL => "LOGICAL",
        TYPECLASS_INTEGER => "INTEGER",
        TYPECLASS_REAL => "REAL",
        TYPECLASS_COMPLEX => "COMPLEX",
        _ => return None,
    };
    named(&format!("{class}{size}"))
}

/// The pair of a value and an index, if there is such a type.
pub fn pair_of(value: Handle<Datatype>, index: Handle<Datatype>) -> Option<Handle<Datatype>> {
    let name_of =
        |it: Handle<Datatype>| BASIC.iter().flat_map(|basic| basic.3).find(|named| named.0 == it.0);
    match (name_of(value)?.1, name_of(index)?.1) {
        (value, index) if value == index => named(&format!("2{value}")),
        (value, index) => named(&format!("{value}_{index}")).filter(|_| index == "INT"),
    }
}
