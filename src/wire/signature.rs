//! What all the ranks of a collective must agree on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::element::TypeCode;
use crate::op::OperatorCode;

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        /// Which collective a call is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    Barrier "barrier", Bcast "bcast", Reduce "reduce", Allreduce "allreduce",
    ReduceScatter "reduce_scatter", Scan "scan", Exscan "exscan",
    Gather "gather", Scatter "scatter", Allgather "allgather", Alltoall "alltoall",
    Gatherv "gatherv", Scatterv "scatterv", Allgatherv "allgatherv", Alltoallv "alltoallv",
    NeighborAllgather "neighbor_allgather", NeighborAlltoall "neighbor_alltoall",
    NeighborAlltoallv "neighbor_alltoallv",
    BcastObject "bcast_object", GatherObject "gather_object", ScatterObject "scatter_object",
    AllgatherObject "allgather_object", ReduceObject "reduce_object",
    Dup "dup", Split "split", CommCreate "create", CartCreate "cart_create",
    GraphCreate "graph_create", WinAllocate "win_allocate", Finalize "finalize",
    WinFence "fence", WinFree "free", Grow "grow",
    Exchange "exchange", ExchangeObjects "exchange_objects", AlltoallObject "alltoall_object",
    AllreduceObject "allreduce_object", Buckets "buckets",
}

impl Kind {
    fn is_rooted(self) -> bool {
        use Kind::*;
        matches!(self, Bcast | Reduce | Gather | Scatter | Gatherv | Scatterv)
            || matches!(self, BcastObject | GatherObject | ScatterObject | ReduceObject)
    }
}

/// A collective call, in two words that are equal on all ranks if their calls match.
///
/// The first holds the kind (8 bits), the root (24) and the element type (32). The second holds the
/// operator (8), the forced algorithm (8) and the length (48).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature(pub [u64; 2]);

impl Signature {
    /// Set in a length that is a digest of per-rank counts. No memory is 2^47 elements long.
    const DIGEST: u64 = 1 << 47;

    /// `length` is in elements, or a [`digest`](Self::digest), or 0 if it may differ among ranks.
    #[inline]
    pub fn new(
        kind: Kind,
        root: usize,
        element: TypeCode,
        operator: OperatorCode,
        length: u64,
    ) -> Self {
        Self([
            kind as u64 | (root as u64 & 0xff_ffff) << 8 | u64::from(element.0) << 32,
            u64::from(operator.0) | length << 16,
        ])
    }

    /// A length that stands for a list of counts.
    pub fn digest(counts: &[usize]) -> u64 {
        let hash = counts.iter().fold(0, |hash, &count| super::frame::mix(hash, count as u64));
        Self::DIGEST | hash & (Self::DIGEST - 1)
    }

    /// The same call, made as a step of the compound operation `kind`.
    #[inline]
    pub fn within(self, kind: Kind) -> Self {
        Self([self.0[0] & !0xff | kind as u64, self.0[1]])
    }

    /// The same call, with algorithm number `algorithm` forced; 0 is none.
    #[inline]
    pub fn forcing(self, algorithm: u8) -> Self {
        Self([self.0[0], self.0[1] | u64::from(algorithm) << 8])
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.0;
        let Some(&kind) = Kind::ALL.get(usize::from(first as u8)) else {
            return f.write_str("an unknown collective");
        };
        let (element, operator) = (TypeCode((first >> 32) as u32), OperatorCode(second as u8));
        let mut details = Vec::new();
        match second >> 16 {
            0 if element == TypeCode::UNTYPED => {}
            0 => details.push(element.to_string()),
            length if length & Self::DIGEST == 0 => details.push(format!("{length} × {element}")),
            digest => details.push(format!("{element} in counts with digest {digest:x}")),
        }
        if operator != OperatorCode::NONE {
            details.push(operator.name().to_owned());
        }
        if kind.is_rooted() {
            details.push(format!("root {}", first as u32 >> 8));
        }
        if let forced @ 1.. = (second >> 8) as u8 {
            details.push(format!("forced algorithm number {forced}"));
        }
        write!(f, "{}({})", kind.name(), details.join(", "))
    }
}
