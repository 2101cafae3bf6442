//! Users' operators. They expect aligned values in their datatype's layout, and the core has packed
//! ones, so a fold unpacks its operands a batch at a time.

use std::sync::Arc;

use super::built_in::foreign_type;
use crate::abi::argument::{Address, Argument, not_null};
use crate::abi::datatype::{Datatype, Layout};
use crate::abi::failure::Result;
use crate::abi::handle::Handle;
use crate::abi::loan::Loan;
use crate::element::ElementType;
use crate::op::{Fold, OperatorCode, Reducer};
use crate::region::Region;

/// Two batches fit the first-level cache.
const BATCH_BYTES: usize = 16 << 10;

/// Sets `right` to `left ∘ right`. A function that takes `len` for an `int` reads its low half.
pub type UserFunction =
    unsafe extern "C" fn(left: Address, right: Address, len: *mut i64, *mut Handle<Datatype>);

impl Argument for Option<UserFunction> {
    fn check(self, name: &str) -> Result {
        not_null(self.is_none(), name)
    }
}

struct Reduction {
    function: UserFunction,
    datatype: Handle<Datatype>,
    layout: Arc<Layout>,
    /// The values in a batch.
    batch: usize,
}

#[inline(never)]
pub(super) fn reducer(
    function: UserFunction,
    commutes: bool,
    datatype: Handle<Datatype>,
    layout: &Arc<Layout>,
    loan: &mut Loan,
) -> Result<(ElementType, Reducer)> {
    let batch = BATCH_BYTES.div_ceil(layout.extent().unsigned_abs().max(layout.size).max(1));
    layout.span_of(batch)?;
    let reduction = Arc::new(Reduction { function, datatype, layout: layout.clone(), batch });
    let code =
        if commutes { OperatorCode::COMMUTATIVE_CLOSURE } else { OperatorCode::ORDERED_CLOSURE };
    // SAFETY: the loan keeps what the kernel takes the pointer for.
    let reducer = unsafe { Reducer::from_kernel(kernel, Arc::as_ptr(&reduction).cast(), code) };
    loan.keep((reduction, datatype.hold()));
    Ok((foreign_type(layout.size), reducer))
}

/// # Safety
/// `reduction` points to a live [`Reduction`].
unsafe fn kernel(reduction: *const (), fold: &Fold<'_>) {
    // SAFETY: the caller's promise.
    let reduction = unsafe { &*reduction.cast::<Reduction>() };
    let (len, size) = (fold.sources[0].len(), reduction.layout.size);
    if len == 0 {
        return;
    }
    let batch = reduction.batch.min(len / size);
    let mut rooms = [(); 2].map(|()| Room::new(&reduction.layout, batch));
    for start in (0..len).step_by(batch * size) {
        let part = |whole: &Region| whole.slice(start..len.min(start + batch * size));
        reduction.fold(&mut rooms, fold.sources.iter().map(part), fold.targets.iter().map(part));
    }
}

impl Reduction {
    fn fold(
        &self,
        rooms: &mut [Room; 2],
        sources: impl Iterator<Item = Region>,
        targets: impl Iterator<Item = Region>,
    ) {
        let ([mut result, mut next], mut count) = (rooms.each_mut().map(Room::origin), 0);
        for (index, source) in sources.enumerate() {
            count = source.len() / self.layout.size;
            let (mut len, mut datatype) = (count as i64, self.datatype);
            // SAFETY: each room holds a batch, and by C the function touches nothing else.
            unsafe {
                self.layout.unpack(source, next, count);
                if index > 0 {
                    (self.function)(result, next, &mut len, &mut datatype);
                }
            }
            (result, next) = (next, result);
        }
        for target in targets {
            // SAFETY: the room holds a batch.
            unsafe { self.layout.pack(result, count, target) };
        }
    }
}

/// Memory for some values of a datatype, aligned as `malloc`'s is.
struct Room {
    words: Vec<u128>,
    /// The displacement of its first byte.
    lowest: isize,
}

impl Room {
    fn new(layout: &Arc<Layout>, count: usize) -> Self {
        const WORD: usize = size_of::<u128>();
        let span = layout.span_of(count).ok().expect("it was checked for a whole batch");
        // A function may assign whole structs, and so touch the padding around the data.
        let padding = layout.extent().abs();
        let lowest = (span.start - padding) & -(WORD as isize);
        Self { words: vec![0; (span.end + padding).abs_diff(lowest).div_ceil(WORD)], lowest }
    }

    fn origin(&mut self) -> Address {
        Address::of(self.words.as_mut_ptr()).offset(-self.lowest)
    }
}
