//! POSIX shared memory, whose name is removed as soon as it is made.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use rustix::fs::{self, Mode};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::shm::{self, OFlags};

use crate::region::Region;

/// macOS keeps a record for every few gigabytes of it, and a laptop has little more memory.
pub(crate) const LARGEST_SEGMENT: usize = 16 << 30;
pub(crate) const CAN_DISCARD: bool = false;
#[cfg(feature = "cli")]
pub(crate) const CAN_READ_PROCESS: bool = false;

/// It heads the segment, since macOS gives none a device or an inode.
type Identity = [u64; 2];

pub(crate) fn create_segment(len: usize) -> io::Result<OwnedFd> {
    let identity = [0, 1].map(|half| RandomState::new().hash_one(half));
    // macOS allows 31 bytes.
    let name = format!("/unisono-{:016x}", identity[0]);
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
    let segment = shm::open(&name, flags, Mode::RUSR | Mode::WUSR)?;
    shm::unlink(&name)?;
    // macOS takes only the first size, so there it can never shrink.
    fs::ftruncate(&segment, len as u64)?;
    // SAFETY: the place is mapped, aligned and writable.
    with_identity(segment.as_fd(), |place| unsafe { place.write(identity) })?;
    Ok(segment)
}

pub(crate) fn identify(segment: BorrowedFd<'_>) -> io::Result<Identity> {
    // SAFETY: the place is mapped and aligned, and any bytes will do.
    with_identity(segment, |place| unsafe { place.read_volatile() })
}

/// macOS cannot `read` or `write` a segment.
fn with_identity<R>(
    segment: BorrowedFd<'_>,
    access: impl FnOnce(*mut Identity) -> R,
) -> io::Result<R> {
    let (len, rights) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
    if (fs::fstat(segment)?.st_size as usize) < len {
        return Err(io::Error::other("the segment is too short"));
    }
    // SAFETY: it unmaps only what it has just mapped.
    unsafe {
        let page = mm::mmap(ptr::null_mut(), len, rights, MapFlags::SHARED, segment, 0)?;
        let result = access(page.cast());
        Ok(mm::munmap(page, len).map(|()| result)?)
    }
}

pub(crate) fn keep_from_dumps_and_forks(_mapped: Region) -> io::Result<()> {
    Ok(())
}

pub(crate) unsafe fn discard(_: BorrowedFd<'_>, _start: usize, _len: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn admit_siblings() {}

pub(crate) fn populate(_pages: Region) {}

pub(crate) fn populate_with_huge_pages(_memory: Region) {}

pub(crate) fn read_process(_pid: u32, _address: u64, _into: Region) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
