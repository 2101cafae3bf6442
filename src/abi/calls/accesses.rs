//! Put, get and the atomics.

use super::*;
use crate::abi::export::{both_widths, checked};
use crate::abi::op::{BuiltIn, Op};
use crate::abi::target::{Effect, Operands, Target, number_of, operator_of};
use crate::abi::win::Win;
use crate::window::Action;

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

/// An access and its form with a request. The body gives the effect, the origin and the result.
macro_rules! access {
    (@form $suffix:literal, $name:ident $twin:ident
        ($($before:ident: $before_ty:ty),*) $target_type:ident ($($op:ident)?) $body:block
    ) => {
        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        fn start(
            $($before: $before_ty,)* target: Option<Target>, $target_type: Handle<Datatype>,
            $($op: Handle<Op>,)? unfinished: Option<&mut Vec<Request<()>>>,
        ) -> Result {
            let (effect, buffers) = $body;
            _ = $target_type;
            target.map_or(Ok(()), |target| target.access(effect, buffers, unfinished))
        }

        checked!(concat!("MPI_", stringify!($name), $suffix), (
            $($before: $before_ty,)* rank: c_int, displacement: isize, target_count: Count,
            $target_type: Handle<Datatype>, $($op: Handle<Op>,)? win: Handle<Win>
        ) {
            let target = Target::new(win, (rank, displacement), target_count, $target_type)?;
            start($($before,)* target, $target_type, $($op,)? None)
        });
        checked!(concat!("MPI_", stringify!($twin), $suffix), (
            $($before: $before_ty,)* rank: c_int, displacement: isize, target_count: Count,
            $target_type: Handle<Datatype>, $($op: Handle<Op>,)? win: Handle<Win>, request: New<Pending>
        ) {
            let target = Target::new(win, (rank, displacement), target_count, $target_type)?;
            request.start_on(Some(win.get()?.errors.route()), || {
                let mut unfinished = Vec::new();
                start($($before,)* target, $target_type, $($op,)? Some(&mut unfinished))?;
                Ok(Operation::Plain(Request::all(unfinished, drop)))
            })
        });
    };
}

both_widths!(
    access!(Put Rput (origin: Address, count: Count, datatype: Handle<Datatype>) target_type () {
        (Effect::Copy, [Some(Items::new(origin, count, datatype)?), None])
    })
);

both_widths!(
    access!(Get Rget (origin: Address, count: Count, datatype: Handle<Datatype>) target_type () {
        (Effect::Copy, [None, Some(Items::new(origin, count, datatype)?)])
    })
);

both_widths!(access!(Accumulate Raccumulate
    (origin: Address, count: Count, datatype: Handle<Datatype>) target_type (op)
{
    (Effect::Update(operator_of(op, target_type)?), [Some(Items::new(origin, count, datatype)?), None])
}));

both_widths!(access!(Get_accumulate Rget_accumulate (
    origin: Address, count: Count, datatype: Handle<Datatype>,
    result: Address, result_count: Count, result_type: Handle<Datatype>
) target_type (op) {
    let op = operator_of(op, target_type)?;
    let origin = (op != BuiltIn::NoOp).then(|| Items::new(origin, count, datatype)).transpose()?;
    (Effect::Update(op), [origin, Some(Items::new(result, result_count, result_type)?)])
}));

export!(
    fn Fetch_and_op(
        origin: Address,
        result: Address,
        datatype: Handle<Datatype>,
        rank: c_int,
        displacement: isize,
        op: Handle<Op>,
        win: Handle<Win>,
    ) -> Result {
        let (target, op) =
            (Target::new(win, (rank, displacement), 1, datatype)?, operator_of(op, datatype)?);
        let (Some(target), has_operand) = (target, op != BuiltIn::NoOp) else { return Ok(()) };
        let Some(update) = target.update_for(op) else {
            let origin = has_operand.then(|| Items::new(origin, 1, datatype)).transpose()?;
            return target.access(
                Effect::Update(op),
                [origin, Some(Items::new(result, 1, datatype)?)],
                None,
            );
        };
        let (result, operand) =
            (lone_number(result, datatype)?, operands(&[origin][..has_operand.into()], datatype)?);
        target.exchange(Action::GetAccumulate(update), operand, result)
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
        let other = || Class::Type.because("this call needs a number of up to 64 bits");
        let action = Action::CompareAndSwap(number_of(datatype.committed()?).ok_or_else(other)?);
        let (both, result) =
            (operands(&[expected, new], datatype)?, lone_number(result, datatype)?);
        target.map_or(Ok(()), |target| target.exchange(action, both, result))
    }
);
