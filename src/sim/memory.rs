//! Memory that lasts as long as a simulation.

use crate::region::Region;

/// What new and wiped memory holds.
const RUBBISH: u8 = 0xa5;

/// Its regions must not outlive it. A simulation keeps every arena until all ranks have stopped.
#[derive(Default)]
pub(super) struct Arena(Vec<Vec<u8>>);

impl Arena {
    pub fn allocate(&mut self, bytes: usize) -> Region {
        let mut memory = vec![RUBBISH; bytes];
        // SAFETY: the arena keeps the memory in place, and never makes a reference to it.
        let region =
            unsafe { Region::new(std::ptr::slice_from_raw_parts_mut(memory.as_mut_ptr(), bytes)) };
        self.0.push(memory);
        region
    }

    pub fn holds(&self, region: Region) -> bool {
        let start = region.as_ptr().cast_const();
        self.0.iter().any(|memory| {
            start >= memory.as_ptr() && start < memory.as_ptr().wrapping_add(memory.len())
        })
    }
}

/// Makes sure that whoever still reads `region` gets a wrong result.
pub(super) fn wipe(region: Region) {
    region.write(&vec![RUBBISH; region.len()]);
}
