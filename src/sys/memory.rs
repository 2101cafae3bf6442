//! Memory that other processes can reach.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{PTracer, Resource, getppid, getrlimit, set_ptracer};

use crate::region::Region;

/// The size of a huge page, where ordinary ones have 4 KiB.
const HUGE_PAGE: usize = 2 << 20;

/// Spare addresses with each mapping, which let it start on a huge page. They also stagger the
/// mappings. Ranks keep like data at like offsets, and some cores' first caches cannot hold two lines
/// whose addresses differ only from bit 28 up, so a fold over two ranks' buffers would run at half speed.
const GAP: usize = HUGE_PAGE;

/// `MADV_COLLAPSE`, from Linux 6.1 on.
const COLLAPSE: libc::c_int = 25;

/// Makes a sparse, nameless file that can never shrink under those who map it.
pub(crate) fn create_segment(len: usize) -> io::Result<OwnedFd> {
    let file = fs::memfd_create("unisono", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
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

/// Lets this process's launcher and the ranks under it read its memory, where Yama would forbid that.
pub(crate) fn admit_siblings() {
    if let Some(parent) = getppid().filter(|parent| !parent.is_init()) {
        // It fails on a kernel without Yama.
        let _ = set_ptracer(PTracer::ProcessID(parent));
    }
}

pub(crate) fn is_same_file(a: impl AsFd, b: impl AsFd) -> io::Result<bool> {
    let (a, b) = (fs::fstat(a)?, fs::fstat(b)?);
    Ok((a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}

/// All of a segment, mapped.
pub(crate) struct Mapping {
    whole: Region,
    /// The same with its gap.
    reserved: Region,
}

impl Mapping {
    pub fn new(segment: impl AsFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(&segment)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the segment is not sealed"));
        }
        let len = fs::fstat(&segment)?.st_size as usize;
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        let (nowhere, unbacked) = (ptr::null_mut(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the segment replaces only addresses that were just reserved for it, the seal keeps
        // it backed, and the advice changes no contents. The gap is never touched.
        unsafe {
            let first = mm::mmap_anonymous(nowhere, len + GAP, ProtFlags::empty(), unbacked)?;
            let start = first.map_addr(|first| first.next_multiple_of(HUGE_PAGE));
            let region =
                |start, len| Region::new(ptr::slice_from_raw_parts(start as *const u8, len));
            let mapping = Self { whole: region(start, len), reserved: region(first, len + GAP) };
            mm::mmap(start, len, access, flags | MapFlags::FIXED, segment, 0)?;
            // A core dump would fill in every hole, and a forked child would share our buffers.
            mm::madvise(start, len, Advice::LinuxDontDump)?;
            mm::madvise(start, len, Advice::LinuxDontFork)?;
            Ok(mapping)
        }
    }

    /// Regions cut from this must not outlive the mapping.
    #[inline]
    pub fn whole(&self) -> Region {
        self.whole
    }

    /// Returns whole pages to the system. They read as zeros afterwards, if this succeeds.
    ///
    /// # Safety
    /// Nothing refers to those bytes.
    pub unsafe fn discard(&self, pages: Range<usize>) -> io::Result<()> {
        let pages = self.whole.slice(pages);
        // SAFETY: inside the mapping, and unused by the caller's promise.
        Ok(unsafe { mm::madvise(pages.as_ptr().cast(), pages.len(), Advice::LinuxRemove) }?)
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
        static LEASES: Mutex<BTreeMap<(u64, u64), Weak<Lease>>> = Mutex::new(BTreeMap::new());
        let file = fs::fstat(&segment)?;
        let mut leases = LEASES.lock().unwrap();
        let key = (file.st_dev, file.st_ino);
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

/// A hint to give whole `pages` their memory now, in one go. Linux takes it from 5.14 on.
pub(crate) fn populate(pages: Region) {
    // SAFETY: the pages are mapped (invariant R), and the advice changes no contents.
    let _ = unsafe { mm::madvise(pages.as_ptr().cast(), pages.len(), Advice::LinuxPopulateWrite) };
}

/// A hint to back `memory`, which starts on a huge page, with as many of those as fit in it. That is
/// faster than to fault it in, and long copies miss the TLB less.
pub(crate) fn populate_with_huge_pages(memory: Region) {
    for start in (0..memory.len() / HUGE_PAGE).map(|page| page * HUGE_PAGE) {
        // Linux collapses only a range that has some memory already.
        populate(memory.slice(start..start + 1));
        let page = memory.slice(start..start + HUGE_PAGE);
        // SAFETY: the page is mapped (invariant R), and the advice changes no contents.
        if unsafe { libc::madvise(page.as_ptr().cast(), page.len(), COLLAPSE) } != 0 {
            break;
        }
    }
}

/// Fills `into` from `address` in the private memory of process `pid`.
pub(crate) fn read_process(pid: u32, address: u64, into: Region) -> io::Result<()> {
    let local = libc::iovec { iov_base: into.as_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel checks the remote range, and writes only `into` (invariant R).
    match unsafe { libc::process_vm_readv(pid as _, &local, 1, &remote, 1, 0) } {
        ..0 => Err(io::Error::last_os_error()),
        read if read as usize == into.len() => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
