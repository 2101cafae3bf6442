//! A window's memory and its locks.

#[path = "../../../src/window/claims.rs"]
#[allow(dead_code)] // What only the library calls.
mod claims;
#[path = "../../../src/window/protocol/keeper.rs"]
#[allow(dead_code)] // Likewise.
mod keeper;
#[path = "../../../src/window/memory.rs"]
#[allow(dead_code)] // Likewise.
mod memory;

mod accesses;
mod locks;

/// As much of the library's as the keeper needs.
mod note {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub struct LockId(pub u64);

    #[allow(dead_code)]
    pub enum Note {
        Granted(LockId),
        Denied { id: LockId, holder: usize, has_died: bool },
    }
}

/// Arithmetic, which touches no shared memory. Only sums are modelled.
#[allow(dead_code)]
mod update {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Number {
        U8,
        U64,
        I64,
    }

    pub enum Rule {
        Sum,
        Replace,
        NoOp,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Update(pub Number);

    impl Number {
        pub fn size(self) -> usize {
            if self == Self::U8 { 1 } else { 8 }
        }
    }

    impl Update {
        pub fn number(self) -> Number {
            self.0
        }

        pub fn rule(self) -> Rule {
            Rule::Sum
        }

        pub fn apply(self, old: u64, operand: u64) -> u64 {
            old + operand
        }
    }

    pub fn bits(bytes: &[u8]) -> u64 {
        bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }
}
