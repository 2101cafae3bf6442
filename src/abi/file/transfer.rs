//! One read or write.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use super::{File, View, failed};
use crate::abi::argument::natural;
use crate::abi::datatype::{Items, Layout};
use crate::abi::failure::{Class, Result};
use crate::abi::loan::Loan;
use crate::abi::receive::Ending;
use crate::abi::status::Status;
use crate::op::Sum;
use crate::region::Region;
use crate::window::Window;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Read,
    Write,
}

#[derive(Clone, Copy, PartialEq)]
pub enum At {
    Offset(i64),
    Own,
    Shared,
    /// At the shared position, after the lower ranks. It is collective.
    Ordered,
}

/// It has its place in the file, and needs no handle.
pub struct Transfer {
    way: Way,
    file: (Arc<fs::File>, PathBuf),
    view: Arc<View>,
    /// In the view's stream.
    start: u64,
    layout: Arc<Layout>,
    /// The packed values, and the same as they are in the file.
    packed: Region,
    stored: Region,
    loan: Loan,
    lock: Option<Window<u64>>,
}

impl File {
    /// Moves the position on by all that is asked for.
    pub fn prepare(&self, way: Way, at: At, items: Items) -> Result<Transfer> {
        self.check_way(way)?;
        let (view, mut loan) = (self.view(), Loan::default());
        let packed = if way == Way::Read { loan.output(&[items])? } else { loan.input(&[items])? };
        let stored = if view.is_external {
            loan.scratch(items.count * items.layout.external_size())?
        } else {
            packed
        };
        let len = stored.len() as u64 / view.unit;
        if len * view.unit != stored.len() as u64 || len > 0 && view.is_empty() {
            return Err(
                Class::Io.because("the data is not a whole number of the view's elementary types")
            );
        }
        let claim = |len| self.shared.fetch_and_op(len, 0, 0, Sum).wait();
        let position = match at {
            At::Offset(offset) => {
                self.check_seekable().and(natural(offset, Class::Arg, "the offset"))? as u64
            }
            At::Own => self.check_seekable()?.position.fetch_add(len, Relaxed),
            At::Shared => claim(len)?,
            At::Ordered => {
                let (lens, rank) = (self.comm.allgather(&[len]).wait()?, self.comm.rank());
                let first =
                    crate::abi::verdict::at_root(&self.comm, 0, || Ok(claim(lens.iter().sum())?))?;
                first + lens[..rank].iter().sum::<u64>()
            }
        };
        let (file, start) =
            ((self.descriptor.clone(), self.path.clone()), position.saturating_mul(view.unit));
        let (layout, lock) =
            (items.layout.clone(), self.is_atomic.load(Relaxed).then(|| self.shared.clone()));
        Ok(Transfer { way, file, view, start, layout, packed, stored, loan, lock })
    }

    /// The own position ends up after what was really read.
    pub fn transfer(&self, way: Way, at: At, items: Items) -> Result<Ending> {
        let transfer = self.prepare(way, at, items)?;
        let (asked, unit) = (transfer.stored.len(), transfer.view.unit);
        let (moved, ending) = transfer.run();
        if at == At::Own {
            self.position.fetch_sub((asked - moved) as u64 / unit, Relaxed);
        }
        Ok(ending)
    }
}

impl Transfer {
    /// Also tells how many bytes of the file it moved.
    pub fn run(self) -> (usize, Ending) {
        let mut moved = 0;
        let result = self.move_all(&mut moved);
        let bytes = match (self.view.is_external, self.way) {
            (false, _) => moved,
            (true, Way::Write) => {
                if result.is_ok() {
                    self.packed.len()
                } else {
                    0
                }
            }
            (true, Way::Read) => self.layout.internalize(self.stored.slice(0..moved), self.packed),
        };
        self.loan.settle_first(bytes);
        (moved, (Status::EMPTY.with_bytes(bytes), result))
    }

    fn move_all(&self, moved: &mut usize) -> Result {
        if self.view.is_external && self.way == Way::Write {
            self.layout.externalize(self.packed, self.stored);
        }
        let (lock, (file, path)) =
            (self.lock.as_ref().map(|it| it.lock(0).wait()).transpose()?, &self.file);
        while *moved < self.stored.len() {
            let (offset, unbroken) = self.view.locate(self.start.saturating_add(*moved as u64));
            let part = self
                .stored
                .slice(*moved..self.stored.len().min(moved.saturating_add(unbroken as usize)));
            let done = match self.way {
                // SAFETY: by C, or by the loan, these bytes are the transfer's alone.
                Way::Read => file.read_at(
                    unsafe { std::slice::from_raw_parts_mut(part.as_ptr(), part.len()) },
                    offset,
                ),
                Way::Write => {
                    part.read(|part| file.write_all_at(part, offset)).map(|()| part.len())
                }
            };
            match done {
                Ok(0) => break,
                Ok(len) => *moved += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(failed(path)(error)),
            }
        }
        Ok(lock.map_or(Ok(()), |lock| lock.unlock().wait())?)
    }
}
