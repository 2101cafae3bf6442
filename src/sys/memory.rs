//! Memory that other processes can reach.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

#[cfg(feature = "cli")]
pub(crate) use super::os::segment::CAN_READ_PROCESS;
pub(crate) use super::os::segment::{
    CAN_DISCARD, LARGEST_SEGMENT, admit_siblings, create_segment, discard, populate,
    populate_with_huge_pages, read_process,
};
use super::os::segment::{identify, keep_from_dumps_and_forks};
use crate::region::Region;

/// Spare addresses with each mapping, which let it start on a huge page. They also stagger the
/// mappings. Ranks keep like data at like offsets, and some cores' first caches cannot hold two lines
/// whose addresses differ only from bit 28 up, so a fold over two ranks' buffers would run at half speed.
fn gap() -> usize {
    // A huge page is as much as one page of 8-byte entries maps.
    rustix::param::page_size().pow(2) / 8
}

/// The longest that a segment may be. To try for more would raise `SIGXFSZ`.
pub(crate) fn largest_file() -> usize {
    getrlimit(Resource::Fsize).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Whether `len` addresses are free. `ulimit -v`, valgrind and some kernels each allow few.
pub(crate) fn can_map(len: usize) -> bool {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: it unmaps only what it has just mapped.
    unsafe {
        mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags)
            .and_then(|start| mm::munmap(start, len))
            .is_ok()
    }
}

pub(crate) fn is_same_segment(a: impl AsFd, b: impl AsFd) -> io::Result<bool> {
    Ok(identify(a.as_fd())? == identify(b.as_fd())?)
}

/// All of a segment, mapped.
pub(crate) struct Mapping {
    whole: Region,
    /// The same with its gap.
    reserved: Region,
}

impl Mapping {
    pub fn new(segment: impl AsFd) -> io::Result<Self> {
        identify(segment.as_fd())?;
        let (len, gap) = (fs::fstat(&segment)?.st_size as usize, gap());
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        let (nowhere, unbacked) = (ptr::null_mut(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the segment replaces only addresses that were just reserved for it, and it does
        // not shrink. The gap is never touched.
        unsafe {
            let first = mm::mmap_anonymous(nowhere, len + gap, ProtFlags::empty(), unbacked)?;
            let start = first.map_addr(|first| first.next_multiple_of(gap));
            let region =
                |start, len| Region::new(ptr::slice_from_raw_parts(start as *const u8, len));
            let mapping = Self { whole: region(start, len), reserved: region(first, len + gap) };
            mm::mmap(start, len, access, flags | MapFlags::FIXED, segment, 0)?;
            keep_from_dumps_and_forks(mapping.whole)?;
            Ok(mapping)
        }
    }

    /// Regions cut from this must not outlive the mapping.
    #[inline]
    pub fn whole(&self) -> Region {
        self.whole
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that `new` made, and no region outlives it.
        let _ = unsafe { mm::munmap(self.reserved.as_ptr().cast(), self.reserved.len()) };
    }
}

/// Keeps another process's segment. When it is dropped the mapping turns to zeros, so that the system
/// can free a dead process's segment once every survivor has done the same.
pub(crate) struct Lease(pub Arc<Mapping>);

impl Lease {
    /// A process may share several jobs with another, and has too few addresses to map it for each.
    pub fn of(segment: impl AsFd) -> io::Result<Arc<Self>> {
        static LEASES: Mutex<BTreeMap<[u64; 2], Weak<Lease>>> = Mutex::new(BTreeMap::new());
        let key = identify(segment.as_fd())?;
        let mut leases = LEASES.lock().unwrap();
        if let Some(lease) = leases.get(&key).and_then(Weak::upgrade) {
            return Ok(lease);
        }
        let lease = Arc::new(Self(Arc::new(Mapping::new(segment)?)));
        leases.retain(|_, lease| lease.strong_count() > 0);
        leases.insert(key, Arc::downgrade(&lease));
        Ok(lease)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (whole, access) = (self.0.whole, ProtFlags::READ | ProtFlags::WRITE);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: the addresses stay valid, and another process could have changed the contents too.
        let _ = unsafe { mm::mmap_anonymous(whole.as_ptr().cast(), whole.len(), access, flags) };
    }
}
