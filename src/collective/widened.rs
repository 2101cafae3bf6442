//! A reduction of `f16` or `bf16` by messages, whose partial results travel as `f32`.
//!
//! That doubles the traffic, but the result is rounded once and no partial sum overflows.

use std::ops::Range;

use half::{bf16, f16};

use super::Call;
use crate::element::{Element, ElementType};
use crate::error::Result;
use crate::link::Link;
use crate::op::halves::Half;
use crate::op::{Average, OperatorCode, Product, Reducer, Sum};
use crate::region::Region;
use crate::wire::Kind;

/// Converts each element of a source into a target.
type Conversion = fn(Region, Region);

pub(super) struct Widened {
    /// The same call on `f32`.
    pub call: Call,
    /// The caller's output, which is empty if this rank gets no result.
    output: Region,
    narrow: Conversion,
}

impl Widened {
    /// `None` if `call` loses nothing by travelling as it is.
    pub async fn new(link: &impl Link, call: &Call) -> Result<Option<Self>> {
        let Some(((widen, narrow), reducer)) = conversions(call.element).zip(in_f32(call)) else {
            return Ok(None);
        };
        let output = match call.kind {
            Kind::Reduce if link.rank() != call.root => Region::EMPTY,
            Kind::Exscan if link.rank() == 0 => Region::EMPTY,
            _ => call.output,
        };
        let input = link.scratch(2 * call.input.len())?;
        let widen = |part| widen(call.input.slice(Range::clone(&part)), input.slice(doubled(part)));
        link.paced(call.input.len(), call.element.size, widen).await;
        let call = Call {
            element: ElementType::of::<f32>(),
            reducer: Some(reducer),
            input,
            output: match call.kind {
                Kind::ReduceScatter => link.scratch(2 * output.len())?,
                _ => input,
            },
            ..call.clone()
        };
        Ok(Some(Self { call, output, narrow }))
    }

    /// Rounds the result into the caller's output.
    pub async fn narrow(&self, link: &impl Link) {
        let narrow = |part: Range<usize>| {
            (self.narrow)(self.call.output.slice(doubled(part.clone())), self.output.slice(part));
        };
        link.paced(self.output.len(), size_of::<f16>(), narrow).await;
    }
}

/// The operator of `call`, if it is one that rounds.
fn in_f32(call: &Call) -> Option<Reducer> {
    // SAFETY: these operators are constants, which live for ever.
    unsafe {
        match call.reducer?.code {
            OperatorCode::SUM => Some(Reducer::new::<f32, _>(&Sum)),
            OperatorCode::PRODUCT => Some(Reducer::new::<f32, _>(&Product)),
            OperatorCode::AVERAGE => Some(Reducer::new::<f32, _>(&Average)),
            _ => None,
        }
    }
}

/// To `f32` and back.
fn conversions(element: ElementType) -> Option<(Conversion, Conversion)> {
    if element == ElementType::of::<f16>() {
        Some((|from, to| convert(from, to, f16::widen), |from, to| convert(from, to, f16::narrow)))
    } else if element == ElementType::of::<bf16>() {
        Some((
            |from, to| convert(from, to, bf16::widen),
            |from, to| convert(from, to, bf16::narrow),
        ))
    } else {
        None
    }
}

fn convert<A: Element, B: Element>(source: Region, target: Region, map: impl Fn(A) -> B) {
    let count = source.len() / size_of::<A>();
    assert_eq!(target.len(), count * size_of::<B>());
    let (source, target) = (source.as_ptr().cast::<A>(), target.as_ptr().cast::<B>());
    for at in 0..count {
        // SAFETY: both hold `count` elements, and the target is ours to write by invariant R.
        unsafe { target.add(at).write_unaligned(map(source.add(at).read_unaligned())) };
    }
}

fn doubled(bytes: Range<usize>) -> Range<usize> {
    2 * bytes.start..2 * bytes.end
}
