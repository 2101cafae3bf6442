//! Shared memory in a memfd.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice};
use rustix::process::{PTracer, getppid, set_ptracer};

use crate::region::Region;

pub(crate) const LARGEST_SEGMENT: usize = 64 << 30;
/// Whether [`discard`] can succeed.
pub(crate) const CAN_DISCARD: bool = true;
/// Whether [`read_process`] can.
#[cfg(feature = "cli")]
pub(crate) const CAN_READ_PROCESS: bool = true;

/// `MADV_COLLAPSE`, from Linux 6.1 on.
const COLLAPSE: libc::c_int = 25;

/// Makes a sparse, nameless file that can never shrink under those who map it. Its first page is
/// the back end's.
pub(crate) fn create_segment(len: usize) -> io::Result<OwnedFd> {
    let file = fs::memfd_create("unisono", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// Equal only for the same segment. It refuses one that could shrink.
pub(crate) fn identify(segment: BorrowedFd<'_>) -> io::Result<[u64; 2]> {
    if !fs::fcntl_get_seals(segment)?.contains(SealFlags::SHRINK) {
        return Err(io::Error::other("the segment is not sealed"));
    }
    Ok(fs::fstat(segment).map(|file| [file.st_dev, file.st_ino])?)
}

/// A core dump would fill in every hole, and a forked child would share our buffers.
pub(crate) fn keep_from_dumps_and_forks(mapped: Region) -> io::Result<()> {
    [Advice::LinuxDontDump, Advice::LinuxDontFork].into_iter().try_for_each(|advice| {
        // SAFETY: the pages are mapped (invariant R), and the advice changes no contents.
        Ok(unsafe { mm::madvise(mapped.as_ptr().cast(), mapped.len(), advice) }?)
    })
}

/// Returns whole pages to the system. They read as zeros afterwards, if this succeeds.
///
/// # Safety
/// Nothing refers to those bytes.
pub(crate) unsafe fn discard(segment: BorrowedFd<'_>, start: usize, len: usize) -> io::Result<()> {
    // Not `MADV_REMOVE`, for which qemu reports success and does nothing.
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fs::fallocate(segment, hole, start as u64, len as u64)?)
}

/// Lets this process's launcher and the ranks under it read its memory, where Yama would forbid that.
pub(crate) fn admit_siblings() {
    if let Some(parent) = getppid().filter(|parent| !parent.is_init()) {
        // It fails on a kernel without Yama.
        let _ = set_ptracer(PTracer::ProcessID(parent));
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
    // As much as one page of 8-byte entries maps.
    let huge_page = rustix::param::page_size().pow(2) / 8;
    for start in (0..memory.len() / huge_page).map(|page| page * huge_page) {
        // Linux collapses only a range that has some memory already.
        populate(memory.slice(start..start + 1));
        let page = memory.slice(start..start + huge_page);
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
