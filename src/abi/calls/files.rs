//! Opening files, their sizes, views and positions.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::file::{self, DEFAULT_ERRORS, File, View, Way};
use crate::abi::verdict::{at_root, unanimous};

/// The program's own representations. They convert nothing.
static REGISTERED: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());

/// `None` if there is no such representation.
fn is_external(name: &[u8]) -> Option<bool> {
    match &*name.to_ascii_lowercase() {
        b"native" | b"internal" => Some(false),
        b"external32" => Some(true),
        _ => REGISTERED.lock().unwrap().contains(name).then_some(false),
    }
}

fn sought(
    file: &File,
    offset: i64,
    whence: c_int,
    current: impl FnOnce() -> Result<u64>,
) -> Result<u64> {
    let origin = match whence {
        SEEK_SET => 0,
        SEEK_CUR => current()?,
        SEEK_END => file.view().end(file.len()?),
        _ => return Err(Class::Arg.because(format!("{whence} is no origin of a seek"))),
    };
    origin
        .checked_add_signed(offset)
        .ok_or_else(|| Class::Arg.because("the seek leads before the start"))
}

fn resize(file: &File, size: i64, may_shrink: bool) -> Result {
    let size = file.check_seekable().and(file.check_way(Way::Write)).and(natural(
        size,
        Class::Arg,
        "the size",
    ));
    let size = unanimous(&file.comm, size)? as u64;
    at_root(&file.comm, 0, || match (may_shrink, size) {
        (true, _) => file.descriptor.set_len(size).map_err(file.failed()),
        (false, 0) => Ok(()),
        (false, _) => {
            let allocated = rustix::fs::fallocate(
                &file.descriptor,
                rustix::fs::FallocateFlags::empty(),
                0,
                size,
            );
            allocated.map_err(|error| file.failed()(error.into()))
        }
    })
}

export!(
    fn File_open(
        comm: Handle<Comm>,
        name: Text,
        mode: c_int,
        info: Handle<Info>,
        file: New<File>,
    ) -> Result {
        let open =
            || file.set(File::open(info.hints().and(comm.get())?, path_of(name.read()), mode)?);
        open().map_err(|failure| failure.routed(DEFAULT_ERRORS.route()))
    }

    fn File_close(file: Out<Handle<File>>) -> Result {
        let route = file.get().get().map_or(DEFAULT_ERRORS.route(), |file| file.errors.route());
        file.free().and_then(File::close).map_err(|failure| failure.routed(route))
    }

    fn File_delete(name: Text, _info: Handle<Info>) -> Result {
        let path = path_of(name.read());
        std::fs::remove_file(&path)
            .map_err(|error| file::failed(&path)(error).routed(DEFAULT_ERRORS.route()))
    }

    fn File_set_size(file: Handle<File>, size: i64) -> Result {
        resize(file.get()?, size, true)
    }

    fn File_preallocate(file: Handle<File>, size: i64) -> Result {
        resize(file.get()?, size, false)
    }

    fn File_get_size(file: Handle<File>, size: Out<i64>) -> Result {
        size.set(file.get()?.len()? as i64)
    }

    fn File_sync(file: Handle<File>) -> Result {
        file.get().and_then(|file| file.descriptor.sync_data().map_err(file.failed()))
    }

    fn File_get_group(file: Handle<File>, group: New<Group>) -> Result {
        group.create(file.get()?.comm.local_group())
    }

    fn File_get_amode(file: Handle<File>, mode: Out<c_int>) -> Result {
        mode.set(file.get()?.mode)
    }

    fn File_set_info(file: Handle<File>, info: Handle<Info>) -> Result {
        file.get()?.hints.heed(info).map(drop)
    }

    fn File_get_info(file: Handle<File>, info: New<Info>) -> Result {
        info.create(file.get()?.hints.clone())
    }

    fn File_set_atomicity(file: Handle<File>, flag: c_int) -> Result {
        file.get()?.is_atomic.store(flag != 0, Relaxed);
        Ok(file.get()?.comm.barrier().wait()?)
    }

    fn File_get_atomicity(file: Handle<File>, flag: Out<c_int>) -> Result {
        flag.set(file.get()?.is_atomic.load(Relaxed).into())
    }

    fn File_set_view(
        file: Handle<File>,
        displacement: i64,
        elementary: Handle<Datatype>,
        tile: Handle<Datatype>,
        representation: Text,
        _info: Handle<Info>,
    ) -> Result {
        let (file, name) = (file.get()?, representation.read());
        let displacement = match displacement {
            DISPLACEMENT_CURRENT if file.check_seekable().is_err() => {
                file.comm.barrier().wait()?;
                Ok(file.view().offset_of(file.shared_position()?))
            }
            _ => natural(displacement, Class::Arg, "the displacement").map(|it| it as u64),
        };
        let unknown = || {
            Class::UnsupportedDatarep
                .because(format!("there is no representation {}", name.escape_ascii()))
        };
        let is_external = is_external(&name).ok_or_else(unknown);
        file.set_view(
            displacement.and_then(|it| View::new(it, [elementary, tile], name, is_external?)),
        )
    }

    fn File_get_view(
        file: Handle<File>,
        displacement: Out<i64>,
        elementary: New<Datatype>,
        tile: New<Datatype>,
        representation: Text,
    ) -> Result {
        let view = file.get()?.view();
        displacement.set(view.displacement as i64)?;
        elementary.set(view.types[0].handle()?).and(tile.set(view.types[1].handle()?))?;
        representation.write(&view.representation, MAX_DATAREP_STRING).map(drop)
    }

    fn File_seek(file: Handle<File>, offset: i64, whence: c_int) -> Result {
        let file = file.get()?.check_seekable()?;
        sought(file, offset, whence, || Ok(file.position.load(Relaxed)))
            .map(|it| file.position.store(it, Relaxed))
    }

    fn File_seek_shared(file: Handle<File>, offset: i64, whence: c_int) -> Result {
        let file = file.get()?.check_seekable()?;
        file.seek_shared(|| sought(file, offset, whence, || file.shared_position()))
    }

    fn File_get_position(file: Handle<File>, offset: Out<i64>) -> Result {
        offset.set(file.get()?.check_seekable()?.position.load(Relaxed) as i64)
    }

    fn File_get_position_shared(file: Handle<File>, offset: Out<i64>) -> Result {
        offset.set(file.get()?.shared_position()? as i64)
    }

    fn File_get_byte_offset(file: Handle<File>, offset: i64, bytes: Out<i64>) -> Result {
        bytes
            .set(file.get()?.view().offset_of(natural(offset, Class::Arg, "the offset")? as u64)
                as i64)
    }
);

export_counted!(
    fn File_get_type_extent(
        file: Handle<File>,
        datatype: Handle<Datatype>,
        extent: Out<i64>,
    ) -> Result {
        let (view, layout) = (file.get()?.view(), &datatype.get()?.layout);
        extent.set(if view.is_external && layout.is_dense(2) {
            layout.external_size() as i64
        } else {
            layout.extent() as i64
        })
    }

    fn Register_datarep(
        name: Text,
        read: Address,
        write: Address,
        _extent: Address,
        _state: Address,
    ) -> Result {
        let name = name.read();
        let refuse =
            |class: Class, cause: &str| Err(class.because(cause).routed(DEFAULT_ERRORS.route()));
        if is_external(&name).is_some() {
            return refuse(Class::DupDatarep, "there is a representation of that name already");
        } else if read.0 != 0 || write.0 != 0 {
            return refuse(
                Class::Conversion,
                "a representation must have MPI_CONVERSION_FN_NULL both ways",
            );
        }
        REGISTERED.lock().unwrap().insert(name);
        Ok(())
    }
);
