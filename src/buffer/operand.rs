//! What a reduction can work on in place.

use super::DataMut;
use crate::element::Element;
use crate::op::Truth;

/// What a reduction takes and hands back: any [`DataMut`], or a `bool` for [`And`](crate::op::And),
/// [`Or`](crate::op::Or) and [`Xor`](crate::op::Xor).
#[diagnostic::on_unimplemented(
    note = "for one value of any `Element` type, call `allreduce_value` or pass `[value]`"
)]
pub trait Operand: Sized + 'static + sealed::Sealed {
    /// The type that the operator combines.
    type Item: Element;
    #[doc(hidden)]
    type Data: DataMut<Element = Self::Item>;

    #[doc(hidden)]
    fn into_data(self) -> Self::Data;
    #[doc(hidden)]
    fn from_data(data: Self::Data) -> Self;
}

mod sealed {
    pub trait Sealed {}
    impl<D: super::DataMut> Sealed for D {}
    impl Sealed for bool {}
}

impl<D: DataMut> Operand for D {
    type Item = D::Element;
    type Data = D;

    #[inline(always)]
    fn into_data(self) -> D {
        self
    }

    #[inline(always)]
    fn from_data(data: D) -> D {
        data
    }
}

/// It is no `DataMut`, since a peer could write any byte to it.
impl Operand for bool {
    type Item = Truth;
    type Data = [Truth; 1];

    fn into_data(self) -> [Truth; 1] {
        [Truth(self.into())]
    }

    fn from_data([Truth(byte)]: [Truth; 1]) -> bool {
        byte != 0
    }
}
