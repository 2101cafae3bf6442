//! Put, get and the atomics.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::datatype::{Layout, Primitive};
use crate::abi::op::{self, BuiltIn, Op};
use crate::abi::win::Win;
use crate::comm::Request;
use crate::region::Region;
use crate::strided::Runs;
use crate::window::{Action, Number, Rule, Span, Update};

/// The operands of a call on one element, end to end.
type Operands = [u8; 16];

/// Values in some rank's part of a window, checked to lie within it.
struct Target {
    win: &'static Win,
    rank: usize,
    /// Counted from the start of the part.
    origin: Address,
    count: usize,
    layout: &'static Arc<Layout>,
}

impl Target {
    /// `None` if there is nothing to do.
    #[inline(always)]
    fn new(
        win: Handle<Win>,
        (rank, displacement): (c_int, isize),
        count: c_int,
        datatype: Handle<Datatype>,
    ) -> Result<Option<Self>> {
        let (win, layout) = (win.get()?, datatype.committed()?);
        let count = natural(count, Class::Count, "the target's count")?;
        let displacement = natural(displacement, Class::Disp, "the displacement")?;
        let Some(rank) = win.peer(rank)? else { return Ok(None) };
        if !(win.has_locked(rank) || win.is_fenced.load(Relaxed)) {
            return Err(Class::RmaSync.because("an access needs a lock on its target, or a fence"));
        }
        if layout.bytes_of(count)? == 0 {
            return Ok(None);
        }
        let span = if count == 1 { layout.span.clone() } else { layout.span_of(count)? };
        let (origin, len) = (displacement as i128 * win.units[rank] as i128, win.raw.len_of(rank)?);
        let (start, end) = (origin + span.start as i128, origin + span.end as i128);
        if start < 0 || end > len as i128 {
            let cause = format!("bytes {start}..{end} are out of range: rank {rank} has {len}");
            return Err(Class::RmaRange.because(cause));
        }
        Ok(Some(Self { win, rank, origin: Address(origin as usize), count, layout }))
    }

    #[inline(always)]
    fn start<Owner: Send + 'static>(
        &self,
        action: Action,
        (at, len): (Address, usize),
        owner: Owner,
        regions: impl FnOnce(&mut Owner) -> (Region, Region),
    ) -> Request<()> {
        let span = Span { rank: self.rank, at: at.0, len };
        self.win.raw.access("access", action, span, |access| access.start(owner, regions, drop))
    }

    /// Accesses the target a run at a time. With packed copies, it waits for the end.
    fn access(&self, action: Action, input: Region, output: Region, loan: Loan) -> Result {
        let bytes = self.count * self.layout.size;
        if (input.len(), output.len()) != (action.input_len(bytes), action.output_len(bytes)) {
            let cause = format!("the target has {bytes} bytes, but a buffer here has not");
            return Err(Class::Type.because(cause));
        }
        let (mut done, mut result) = (0, Ok(()));
        self.layout.runs(self.origin, self.count, &mut |Runs { start, len, count, stride }| {
            for at in (0..count as isize).map(|run| Address::of(start).offset(run * stride)) {
                let part = |all: Region| all.get(done..done + len).unwrap_or(Region::EMPTY);
                if result.is_ok() {
                    let regions = |(): &mut ()| (part(input), part(output));
                    result = self.win.track(self.start(action, (at, len), (), regions));
                }
                done += len;
            }
        });
        if !loan.owns_nothing() {
            result.and(self.win.finish_accesses())?;
            loan.settle();
            return Ok(());
        }
        result
    }

    /// Accesses one number, which is the whole target.
    #[inline(always)]
    fn exchange(&self, action: Action, operands: Operands, result: Region) -> Result {
        let (at, len) = (self.origin.offset(self.layout.span.start), result.len());
        let regions = |operands: &mut Operands| {
            // SAFETY: the access keeps the operands in place and untouched.
            (unsafe { Region::new(&operands[..action.input_len(len)]) }, result)
        };
        self.win.track(self.start(action, (at, len), operands, regions))
    }
}

#[inline(always)]
fn number_of(datatype: Handle<Datatype>) -> Result<Number> {
    Ok(match datatype.committed()?.primitive {
        Some(Primitive::I8) => Number::I8,
        Some(Primitive::I16) => Number::I16,
        Some(Primitive::I32) => Number::I32,
        Some(Primitive::I64) => Number::I64,
        Some(Primitive::U8) => Number::U8,
        Some(Primitive::U16) => Number::U16,
        Some(Primitive::U32) => Number::U32,
        Some(Primitive::U64) => Number::U64,
        Some(Primitive::F16) => Number::F16,
        Some(Primitive::F32) => Number::F32,
        Some(Primitive::F64) => Number::F64,
        _ => return Err(Class::Type.because("atomics need integers or reals of up to 64 bits")),
    })
}

#[inline(always)]
fn update_of(op: Handle<Op>, datatype: Handle<Datatype>) -> Result<Update> {
    let &Op::BuiltIn(op) = op.get()? else {
        return Err(Class::Op.because("atomics need a predefined operator"));
    };
    macro_rules! rule {
        ($($name:ident)*) => {
            match op {
                $(BuiltIn::$name => Some(Rule::$name),)*
                BuiltIn::MinLoc | BuiltIn::MaxLoc => None,
            }
        };
    }
    let rule = rule!(Sum Product Min Max BitAnd BitOr BitXor And Or Xor Replace NoOp);
    let number = number_of(datatype)?;
    rule.and_then(|rule| Update::new(number, rule)).ok_or_else(|| op::misfit(op, datatype))
}

/// The one number at `address`.
#[inline(always)]
fn lone_number(address: Address, datatype: Handle<Datatype>) -> Result<Region> {
    if !datatype.is_predefined() {
        return Err(Class::Type.because("this call needs a predefined datatype"));
    }
    Loan::default().input(&[Items::new(address, 1, datatype)?])
}

#[inline(always)]
fn operands(addresses: &[Address], datatype: Handle<Datatype>) -> Result<Operands> {
    let mut all = Operands::default();
    for (index, &address) in addresses.iter().enumerate() {
        let number = lone_number(address, datatype)?;
        number.read(|bytes| all[index * bytes.len()..][..bytes.len()].copy_from_slice(bytes));
    }
    Ok(all)
}

fn write(target: Option<Target>, action: Action, data: Items) -> Result {
    let (Some(target), mut loan) = (target, Loan::default()) else { return Ok(()) };
    target.access(action, loan.input(&[data])?, Region::EMPTY, loan)
}

export!(
    fn Put(
        origin: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        target_count: c_int,
        target_type: Handle<Datatype>,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), target_count, target_type)?;
        write(target, Action::Put, Items::new(origin, count, datatype)?)
    }

    fn Get(
        origin: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        target_count: c_int,
        target_type: Handle<Datatype>,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), target_count, target_type)?;
        let (into, mut loan) = (Items::new(origin, count, datatype)?, Loan::default());
        let Some(target) = target else { return Ok(()) };
        target.access(Action::Get, Region::EMPTY, loan.output(&[into])?, loan)
    }

    fn Accumulate(
        origin: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        target_count: c_int,
        target_type: Handle<Datatype>,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), target_count, target_type)?;
        let action = Action::Accumulate(update_of(op, target_type)?);
        write(target, action, Items::new(origin, count, datatype)?)
    }

    fn Get_accumulate(
        origin: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        result: Address,
        result_count: c_int,
        result_type: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        target_count: c_int,
        target_type: Handle<Datatype>,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), target_count, target_type)?;
        let (update, mut loan) = (update_of(op, target_type)?, Loan::default());
        let into = [Items::new(result, result_count, result_type)?];
        let Some(target) = target else { return Ok(()) };
        let input = match update.rule() {
            Rule::NoOp => loan.copy(&into)?,
            _ => loan.input(&[Items::new(origin, count, datatype)?])?,
        };
        target.access(Action::GetAccumulate(update), input, loan.output(&into)?, loan)
    }

    fn Fetch_and_op(
        origin: Address,
        result: Address,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), 1, datatype)?;
        let (update, result) = (update_of(op, datatype)?, lone_number(result, datatype)?);
        let operand = match update.rule() {
            Rule::NoOp => Operands::default(),
            _ => operands(&[origin], datatype)?,
        };
        target.map_or(Ok(()), |it| it.exchange(Action::GetAccumulate(update), operand, result))
    }

    fn Compare_and_swap(
        new: Address,
        expected: Address,
        result: Address,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        win: Handle<Win>,
    ) -> Result {
        let target = Target::new(win, (rank, displacement), 1, datatype)?;
        let action = Action::CompareAndSwap(number_of(datatype)?);
        let (both, result) =
            (operands(&[expected, new], datatype)?, lone_number(result, datatype)?);
        target.map_or(Ok(()), |target| target.exchange(action, both, result))
    }
);
