//! One access to a window: its target, checked, and the core's operations that it takes.

use std::ffi::c_int;
use std::sync::Arc;

use super::argument::{Address, Integer, natural};
use super::constants::WIN_FLAVOR_DYNAMIC;
use super::datatype::{BYTE, Datatype, Items, Layout, Primitive};
use super::failure::{Class, Result};
use super::handle::Handle;
use super::loan::Loan;
use super::op::{self, BuiltIn, Op};
use super::win::Win;
use crate::comm::Request;
use crate::region::Region;
use crate::strided::Runs;
use crate::window::{Action, Mode, Number, Rule, Span, Update};

/// The operands of a call on one element, end to end.
pub type Operands = [u8; 16];

#[derive(Clone, Copy)]
pub enum Effect {
    /// A put if there is an origin, and else a get.
    Copy,
    Update(BuiltIn),
}

/// Values in some rank's part of a window, checked to lie within it.
pub struct Target {
    win: &'static Win,
    /// The core's rank for it.
    home: usize,
    /// Counted from the start of the part.
    origin: Address,
    count: usize,
    layout: &'static Arc<Layout>,
}

#[inline(always)]
pub fn number_of(layout: &Layout) -> Option<Number> {
    Some(match layout.primitive? {
        Primitive::I8 => Number::I8,
        Primitive::I16 => Number::I16,
        Primitive::I32 => Number::I32,
        Primitive::I64 => Number::I64,
        Primitive::U8 | Primitive::Byte | Primitive::Logical(1) => Number::U8,
        Primitive::U16 | Primitive::Logical(2) => Number::U16,
        Primitive::U32 | Primitive::Logical(4) => Number::U32,
        Primitive::U64 | Primitive::Logical(_) => Number::U64,
        Primitive::F16 => Number::F16,
        Primitive::F32 => Number::F32,
        Primitive::F64 => Number::F64,
        _ => return None,
    })
}

/// The operator, if it applies to `datatype`.
#[inline(always)]
pub fn operator_of(op: Handle<Op>, datatype: Handle<Datatype>) -> Result<BuiltIn> {
    let &Op::BuiltIn(op) = op.get()? else {
        return Err(Class::Op.because("atomics need a predefined operator"));
    };
    // Programs add to bytes here, as other libraries let them.
    let is_raw = |it| matches!(it, Primitive::Byte | Primitive::Logical(_));
    let applies_to = |it| op.on(if is_raw(it) { Primitive::U8 } else { it }).is_some();
    let applies = |layout: &Layout| layout.size == 0 || layout.primitive.is_some_and(applies_to);
    match matches!(op, BuiltIn::Replace | BuiltIn::NoOp)
        || datatype.is_null()
        || applies(datatype.committed()?)
    {
        true => Ok(op),
        false => Err(op::misfit(op, datatype)),
    }
}

impl Target {
    /// `None` if there is nothing to do.
    #[inline(always)]
    pub fn new(
        win: Handle<Win>,
        (rank, displacement): (c_int, isize),
        count: impl Integer,
        datatype: Handle<Datatype>,
    ) -> Result<Option<Self>> {
        let (win, count) = (win.get()?, count.length(Class::Count, "the target's count")?);
        let layout = if count == 0 && datatype.is_null() { BYTE } else { datatype }.committed()?;
        let displacement = natural(displacement, Class::Disp, "the displacement")?;
        let Some(rank) = win.peer(rank)? else { return Ok(None) };
        if !win.may_access(rank) {
            return Err(
                Class::RmaSync.because("an access needs a lock on its target, a fence or a start")
            );
        }
        if layout.bytes_of(count)? == 0 {
            return Ok(None);
        }
        let (span, place) = (
            if count == 1 { layout.span.clone() } else { layout.span_of(count)? },
            &win.places[rank],
        );
        let len = if win.flavor == WIN_FLAVOR_DYNAMIC { win.raw.len_of(rank)? } else { place.size };
        let origin = displacement as i128 * place.unit as i128;
        let (start, end) = (origin + span.start as i128, origin + span.end as i128);
        if start < 0 || end > len as i128 {
            let cause = format!("bytes {start}..{end} are out of range: rank {rank} has {len}");
            return Err(Class::RmaRange.because(cause));
        }
        let origin = Address(place.offset.wrapping_add(origin as usize));
        Ok(Some(Self { win, home: place.home, origin, count, layout }))
    }

    #[inline(always)]
    fn start<Owner: Send + 'static>(
        &self,
        action: Action,
        (at, len): (Address, usize),
        owner: Owner,
        regions: impl FnOnce(&mut Owner) -> (Region, Region),
    ) -> Request<()> {
        let span = Span { rank: self.home, at: at.0, len };
        self.win.raw.access("access", action, span, |access| access.start(owner, regions, drop))
    }

    fn for_each_run(&self, mut visit: impl FnMut(Address, usize)) {
        self.layout.runs(self.origin, self.count, &mut |Runs { start, len, count, stride }| {
            (0..count as isize).for_each(|run| visit(Address::of(start).offset(run * stride), len));
        });
    }

    /// Acts on the first bytes of the target, as many as the longer of the regions has.
    fn act(
        &self,
        action: Action,
        [input, output]: [Region; 2],
        mut track: impl FnMut(Request<()>) -> Result,
    ) -> Result {
        let (bytes, mut done, mut result) = (input.len().max(output.len()), 0, Ok(()));
        self.for_each_run(|at, len| {
            let len = len.min(bytes - done);
            let part = |all: Region| all.get(done..done + len).unwrap_or(Region::EMPTY);
            if result.is_ok() && len > 0 {
                result = track(self.start(action, (at, len), (), |()| (part(input), part(output))));
            }
            done += len;
        });
        result
    }

    /// What the core can do for `op` atomically, which takes aligned numbers of up to a word.
    #[inline(always)]
    pub fn update_for(&self, op: BuiltIn) -> Option<Update> {
        macro_rules! rule {
            ($($name:ident)*) => {
                match op {
                    $(BuiltIn::$name => Rule::$name,)*
                    BuiltIn::MinLoc | BuiltIn::MaxLoc => return None,
                }
            };
        }
        let (number, mut is_aligned) = (number_of(self.layout)?, true);
        self.for_each_run(|at, _| {
            is_aligned &= self.win.raw.is_aligned(self.home, at.0, number.size())
        });
        Update::new(number, rule!(Sum Product Min Max BitAnd BitOr BitXor And Or Xor Replace NoOp))
            .filter(|_| is_aligned)
    }

    /// What has not ended goes to `unfinished`, or else to the window. With packed copies, it all ends.
    pub fn access(
        &self,
        effect: Effect,
        [origin, result]: [Option<Items>; 2],
        unfinished: Option<&mut Vec<Request<()>>>,
    ) -> Result {
        let (bytes, mut loan) = (self.count * self.layout.size, Loan::default());
        let input = origin.map_or(Ok(Region::EMPTY), |origin| loan.input(&[origin]))?;
        let output = result
            .map_or(Ok(Some(Region::EMPTY)), |it| loan.output(&[it]).map(|it| it.get(0..bytes)))?;
        let Some(mut output) = output.filter(|_| input.len() <= bytes) else {
            return Err(
                Class::Type.because(format!("the data does not fit: the target has {bytes} bytes"))
            );
        };
        let action = match effect {
            Effect::Copy => Some(if origin.is_some() { Action::Put } else { Action::Get }),
            Effect::Update(op) if result.is_none() => self.update_for(op).map(Action::Accumulate),
            Effect::Update(op) => {
                // Where the origin falls short, the rest is only fetched. Its start is fetched again.
                if let Some(fetch) = self.update_for(BuiltIn::NoOp).filter(|_| input.len() < bytes)
                {
                    let regions = [loan.scratch(bytes)?, output];
                    self.act(Action::GetAccumulate(fetch), regions, |it| self.win.track(it))
                        .inspect_err(|_| _ = self.win.finish_accesses())?;
                    output = output.slice(0..input.len());
                }
                self.update_for(op).map(Action::GetAccumulate)
            }
        };
        let started = match (action, effect, unfinished.filter(|_| loan.owns_nothing())) {
            (Some(action), _, Some(all)) => self.act(action, [input, output], |it| {
                all.push(it);
                Ok(())
            }),
            (None, Effect::Update(op), _) => self.update_under_guard(op, [input, output]),
            (action, ..) => {
                self.act(action.expect("a copy has one"), [input, output], |it| self.win.track(it))
            }
        };
        if loan.owns_nothing() {
            return started;
        }
        started.and(self.win.finish_accesses()).map(|()| loan.settle_first(bytes))
    }

    /// Gets, combines and puts, while no other rank does.
    #[inline(never)]
    fn update_under_guard(&self, op: BuiltIn, [input, output]: [Region; 2]) -> Result {
        let (mut loan, win) = (Loan::default(), self.win);
        let now = |action, regions| {
            self.act(action, regions, |it| win.track(it)).and(win.finish_accesses())
        };
        let values = loan.scratch(input.len().max(output.len()))?;
        let lock = win.guard.lock(self.home, Mode::Exclusive).wait()?;
        now(Action::Get, [Region::EMPTY, values])?;
        output.copy_from(values.slice(0..output.len()));
        let changed = values.slice(0..input.len());
        match self.layout.primitive.and_then(|primitive| op.on(primitive)) {
            Some((_, reducer)) => reducer.combine(changed, changed, input),
            None if matches!(op, BuiltIn::Replace | BuiltIn::NoOp) => changed.copy_from(input),
            None => {
                return Err(Class::Op.because(format!("the operator {op:?} does not apply here")));
            }
        }
        if op != BuiltIn::NoOp {
            now(Action::Put, [changed, Region::EMPTY])?;
        }
        Ok(lock.unlock().wait()?)
    }

    /// Accesses one number, which is the whole target.
    #[inline(always)]
    pub fn exchange(&self, action: Action, operands: Operands, result: Region) -> Result {
        let (at, len) = (self.origin.offset(self.layout.span.start), result.len());
        let regions = |operands: &mut Operands| {
            // SAFETY: the access keeps the operands in place and untouched.
            (unsafe { Region::new(&operands[..action.input_len(len)]) }, result)
        };
        self.win.track(self.start(action, (at, len), operands, regions))
    }
}
