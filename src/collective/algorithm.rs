//! The names of the algorithms.

use std::fmt;

use crate::error::{Error, Result};

macro_rules! algorithms {
    ($($(#[$doc:meta])* $variant:ident = $number:literal $name:literal,)*) => {
        /// A way to carry out a collective.
        ///
        /// It prints as its name in snake case, and parses from that name in any letter case, with
        /// or without the underscore. Its discriminants are not part of the API.
        ///
        /// ```
        /// use unisono::Algorithm;
        /// assert_eq!("Recursive-Doubling".parse::<Algorithm>()?, Algorithm::RecursiveDoubling);
        /// assert_eq!(Algorithm::RecursiveDoubling.to_string(), "recursive_doubling");
        /// # Ok::<(), unisono::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Algorithm {
            $($(#[$doc])* $variant = $number,)*
        }

        impl Algorithm {
            /// Every algorithm.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// The numbers travel in signatures, where 0 means that none is forced.
algorithms! {
    /// Within a host: each rank publishes its data, and reads everyone's.
    Flat = 1 "flat",
    /// Within a host: the data passes through shared memory, a chunk at a time.
    Staged = 2 "staged",
    /// Within a host: ranks work straight on each other's [`Buffer`](crate::Buffer)s.
    Direct = 3 "direct",
    /// Within each host first, then between one rank of each.
    Hierarchical = 4 "hierarchical",
    /// Barrier: in round `k`, each rank signals the one `2^k` after it.
    Dissemination = 5 "dissemination",
    /// Allreduce and scans of little data: ranks ever further apart combine whole vectors.
    RecursiveDoubling = 6 "recursive_doubling",
    /// Allreduce and reduce of much data: recursive halving, then the results are gathered.
    Rabenseifner = 7 "rabenseifner",
    /// Allreduce and allgather of much data: blocks travel from each rank to the next.
    Ring = 8 "ring",
    /// Reduce-scatter and allreduce in `⌈log₂ p⌉` rounds a phase, at any rank count.
    Circulant = 9 "circulant",
    /// Reduce-scatter in rank order: partners trade half of what they still hold.
    RecursiveHalving = 10 "recursive_halving",
    /// All-to-all, reduce-scatter and neighbours: every block goes straight to its rank.
    Pairwise = 11 "pairwise",
    /// Rooted collectives of little data, along a binomial tree.
    Binomial = 12 "binomial",
    /// Broadcast, reduce and scans of much data: segments stream along a chain of ranks.
    Pipeline = 13 "pipeline",
    /// Broadcast of much data to many ranks: a scatter, then an allgather.
    ScatterAllgather = 14 "scatter_allgather",
    /// All-to-all, allgather and allreduce of small blocks, forwarded in `⌈log₂ p⌉` rounds.
    Bruck = 15 "bruck",
    /// Gather and scatter: the root deals with every rank itself.
    Linear = 16 "linear",
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let letters = |name: &str| {
            name.replace(|c: char| c.is_whitespace() || c == '_' || c == '-', "").to_lowercase()
        };
        let wanted = letters(name);
        Self::ALL.iter().copied().find(|known| letters(known.name()) == wanted).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|known| known.name()).collect();
            let names = names.join(", ");
            Error::invalid(format!("no algorithm is called {name:?}; the names are {names}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_however_they_are_typed() {
        for &algorithm in Algorithm::ALL {
            let name = algorithm.to_string();
            let shouted = format!(" {}\r\n", name.to_uppercase().replace('_', "-"));
            for spelling in [name, shouted, format!("{algorithm:?}")] {
                assert_eq!(spelling.parse::<Algorithm>().unwrap(), algorithm);
            }
        }
    }

    #[test]
    fn an_unknown_name_lists_the_valid_ones() {
        let message = "rign".parse::<Algorithm>().unwrap_err().to_string();
        assert!(message.contains("\"rign\""));
        assert!(Algorithm::ALL.iter().all(|known| message.contains(known.name())));
    }
}
