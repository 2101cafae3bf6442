//! Operators, and the reducers that they make with a datatype.

mod built_in;
#[cfg(target_arch = "x86_64")]
mod long_double;
mod user;

pub use built_in::BuiltIn;
pub use user::UserFunction;

use super::datatype::{Datatype, Primitive};
use super::failure::{Class, Failure, Result};
use super::handle::{Handle, Object, object};
use super::loan::Loan;
use crate::element::ElementType;
use crate::op::Reducer;

pub enum Op {
    BuiltIn(BuiltIn),
    User { function: UserFunction, commutes: bool },
}

impl Object for Op {
    object!(Op, Op, "operator", null: 0x20, class: Op);

    #[inline(always)]
    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        use BuiltIn::*;
        Ok(Some(match handle {
            0x21 => &Self::BuiltIn(Sum),
            0x22 => &Self::BuiltIn(Min),
            0x23 => &Self::BuiltIn(Max),
            0x24 => &Self::BuiltIn(Product),
            0x28 => &Self::BuiltIn(BitAnd),
            0x29 => &Self::BuiltIn(BitOr),
            0x2a => &Self::BuiltIn(BitXor),
            0x30 => &Self::BuiltIn(And),
            0x31 => &Self::BuiltIn(Or),
            0x32 => &Self::BuiltIn(Xor),
            0x38 => &Self::BuiltIn(MinLoc),
            0x39 => &Self::BuiltIn(MaxLoc),
            0x3c => &Self::BuiltIn(Replace),
            0x3d => &Self::BuiltIn(NoOp),
            _ => return Ok(None),
        }))
    }
}

impl Op {
    /// How to reduce packed values of `datatype`. The reducer is valid while `loan` lasts.
    #[inline(always)]
    pub fn reducer(
        &self,
        datatype: Handle<Datatype>,
        loan: &mut Loan,
    ) -> Result<(ElementType, Reducer)> {
        let layout = datatype.committed()?;
        match *self {
            // With no elements, any will do.
            Self::BuiltIn(_) if layout.size == 0 => {
                Ok(BuiltIn::BitOr.on(Primitive::Byte).expect("it applies"))
            }
            Self::BuiltIn(op) => {
                let reducer = layout.primitive.and_then(|primitive| op.on(primitive));
                reducer.ok_or_else(|| misfit(op, datatype))
            }
            Self::User { function, commutes } => {
                user::reducer(function, commutes, datatype, layout, loan)
            }
        }
    }
}

#[cold]
pub fn misfit(op: BuiltIn, datatype: Handle<Datatype>) -> Failure {
    let name = datatype.get().map(|it| it.name.lock().unwrap().clone()).unwrap_or_default();
    let name =
        if name.is_empty() { "this datatype".into() } else { String::from_utf8_lossy(&name) };
    Class::Op.because(format!("the operator {op:?} does not apply to {name} in this call"))
}
