//! Files that ranks open together. Each reads and writes for itself, through POSIX.

mod transfer;
mod view;

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
pub use transfer::{At, Way};
pub use view::View;

use super::comm::Comm;
use super::constants::*;
use super::failure::{Class, Failure, Result, Route};
use super::handle::{Handle, Object, Vacancy, object};
use super::handler::{Errors, RETURN};
use super::info::{Info, MEMORY_KINDS};
use super::receive::Ending;
use super::verdict::{at_root, unanimous};
use crate::op::Replace;
use crate::window::Window;

/// That of the null handle, which new files inherit.
pub static DEFAULT_ERRORS: Errors = Errors::chosen(File::NULL, RETURN);

pub struct File {
    pub descriptor: Arc<fs::File>,
    path: PathBuf,
    pub mode: c_int,
    view: Mutex<Arc<View>>,
    pub position: AtomicU64,
    /// The shared position is on rank 0, whose lock also makes accesses atomic.
    pub shared: Window<u64>,
    pub is_atomic: AtomicBool,
    /// How a split collective that has begun will end.
    pub split: Mutex<Option<Ending>>,
    pub errors: Errors,
    pub hints: Info,
    /// Its own.
    pub comm: Comm,
}

impl Object for File {
    object!(File, File, "file", null: 0x118, class: File);

    fn route(&self) -> Option<Route> {
        Some(self.errors.route())
    }

    fn default_route() -> Option<Route> {
        Some(DEFAULT_ERRORS.route())
    }
}

pub fn failed(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        let class = match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => Class::NoSuchFile,
            Some(Errno::EXIST) => Class::FileExists,
            Some(Errno::ACCESS | Errno::PERM) => Class::Access,
            Some(Errno::ROFS) => Class::ReadOnly,
            Some(Errno::NOSPC) => Class::NoSpace,
            Some(Errno::DQUOT) => Class::Quota,
            Some(Errno::NAMETOOLONG | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP) => Class::BadFile,
            _ => Class::Io,
        };
        class.because(format!("{}: {error}", path.display()))
    }
}

fn flags_of(mode: c_int) -> Result<OFlags> {
    let refuse = |why: &str| Err(Class::Amode.because(format!("the mode {mode:#x} {why}")));
    match mode & (MODE_RDONLY | MODE_RDWR | MODE_WRONLY) {
        _ if !(0..2 * MODE_WRONLY).contains(&mode) => refuse("has unknown bits"),
        MODE_RDONLY if mode & (MODE_CREATE | MODE_EXCL) != 0 => {
            refuse("creates a file only to read it")
        }
        MODE_RDWR if mode & MODE_SEQUENTIAL != 0 => {
            refuse("both reads and writes a sequential file")
        }
        MODE_RDONLY => Ok(OFlags::RDONLY),
        MODE_RDWR => Ok(OFlags::RDWR),
        MODE_WRONLY => Ok(OFlags::WRONLY),
        _ => refuse("needs just one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"),
    }
}

impl File {
    pub fn open(parent: &Comm, path: PathBuf, mode: c_int) -> Result<Handle<Self>> {
        let comm = parent.intra()?.duplicate()?.remove()?;
        let is_same = at_root(&comm, 0, || Ok(mode))? == mode;
        let differs = || Class::NotSame.because("the ranks pass different modes");
        let flags = unanimous(
            &comm,
            flags_of(mode).and_then(|it| is_same.then_some(it).ok_or_else(differs)),
        )?;
        let open = |more| {
            let opened = rustix::fs::open(&path, flags | more | OFlags::CLOEXEC, Mode::from(0o666));
            opened.map(fs::File::from).map_err(|error| failed(&path)(error.into()))
        };
        let (mut first, excl) =
            (None, if mode & MODE_EXCL == 0 { OFlags::empty() } else { OFlags::EXCL });
        let len = at_root(&comm, 0, || {
            let file = first.insert(open(if mode & MODE_CREATE == 0 {
                OFlags::empty()
            } else {
                OFlags::CREATE | excl
            })?);
            Ok(file.metadata().map_err(failed(&path))?.len())
        })?;
        let descriptor =
            Arc::new(unanimous(&comm, first.map_or_else(|| open(OFlags::empty()), Ok))?);
        let start = if mode & MODE_APPEND == 0 { 0 } else { len };
        let shared = comm.win_create(std::iter::once(start).collect()).wait()?;
        let (place, (is_atomic, split)) = (Vacancy::new()?, Default::default());
        let (errors, hints) =
            (DEFAULT_ERRORS.inherited_by(place.handle()), Info::of([MEMORY_KINDS]));
        let (view, position) = (Mutex::new(Arc::new(View::of_bytes()?)), start.into());
        Ok(place.fill(Self {
            descriptor,
            path,
            mode,
            view,
            position,
            shared,
            is_atomic,
            split,
            errors,
            hints,
            comm,
        }))
    }

    pub fn close(self) -> Result {
        let Self { descriptor, shared, comm, path, mode, .. } = self;
        // Closing makes the data visible to other hosts, which is all that they can tell.
        drop(descriptor);
        shared.free().wait()?;
        match mode & MODE_DELETE_ON_CLOSE {
            0 => Ok(()),
            _ => at_root(&comm, 0, || fs::remove_file(&path).map_err(failed(&path))),
        }
    }

    pub fn failed(&self) -> impl Fn(io::Error) -> Failure {
        failed(&self.path)
    }

    pub fn len(&self) -> Result<u64> {
        Ok(self.descriptor.metadata().map_err(self.failed())?.len())
    }

    pub fn view(&self) -> Arc<View> {
        self.view.lock().unwrap().clone()
    }

    pub fn set_view(&self, view: Result<View>) -> Result {
        *self.view.lock().unwrap() = Arc::new(unanimous(&self.comm, view)?);
        self.position.store(0, std::sync::atomic::Ordering::Relaxed);
        self.seek_shared(|| Ok(0))
    }

    pub fn shared_position(&self) -> Result<u64> {
        Ok(self.shared.fetch_and_op(0, 0, 0, crate::op::NoOp).wait()?)
    }

    pub fn seek_shared(&self, position: impl FnOnce() -> Result<u64>) -> Result {
        self.together(|| {
            Ok(self.shared.fetch_and_op(position()?, 0, 0, Replace).wait().map(drop)?)
        })
    }

    /// Has rank 0 do `work` once all have come, and before any goes on.
    pub fn together(&self, work: impl FnOnce() -> Result) -> Result {
        self.comm.barrier().wait()?;
        at_root(&self.comm, 0, work)
    }

    pub fn check_way(&self, way: Way) -> Result {
        match way {
            Way::Read if self.mode & MODE_WRONLY != 0 => {
                Err(Class::Access.because("the file is open only for writing"))
            }
            Way::Write if self.mode & MODE_RDONLY != 0 => {
                Err(Class::ReadOnly.because("the file is open only for reading"))
            }
            _ => Ok(()),
        }
    }

    pub fn check_seekable(&self) -> Result<&Self> {
        let cause = "a sequential file has only its shared pointer";
        if self.mode & MODE_SEQUENTIAL == 0 {
            Ok(self)
        } else {
            Err(Class::UnsupportedOperation.because(cause))
        }
    }
}
