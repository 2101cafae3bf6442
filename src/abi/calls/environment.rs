//! Start and end, threads, versions, time and memory.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::*;
use crate::abi::job::Model;
use crate::abi::{comm, failure, job, request, spawn};
use crate::buffer::Buffer;

/// The level of thread support that was asked for, and the thread that asked.
static THREADING: OnceLock<(c_int, ThreadId)> = OnceLock::new();
/// What `MPI_Alloc_mem` has handed out, by address.
static ALLOCATED: Mutex<BTreeMap<usize, Buffer<u8>>> = Mutex::new(BTreeMap::new());
/// What a Fortran binding has said of its compiler. It is only kept.
static FORTRAN_INFO: OnceLock<Info> = OnceLock::new();
static FORTRAN_BOOLEANS: Mutex<BTreeMap<c_int, [Vec<u8>; 2]>> = Mutex::new(BTreeMap::new());

fn init(level: c_int) -> Result {
    if ![THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE].contains(&level) {
        return Err(Class::Arg.because(format!("{level} is no level of thread support")));
    }
    comm::predefine(job::join(Model::World)?);
    THREADING.get_or_init(|| (level, thread::current().id()));
    spawn::connect_to_parents(comm::WORLD.get()?)
}

/// Sessions always allow them.
pub(super) fn has_threads() -> bool {
    THREADING.get().is_none_or(|&(level, _)| level == THREAD_MULTIPLE)
}

fn threading() -> Result<(c_int, ThreadId)> {
    THREADING.get().copied().ok_or_else(job::absence)
}

export!(
    fn Init(_argc: Address, _argv: Address) -> Result {
        init(THREAD_SINGLE)
    }

    fn Init_thread(
        _argc: Address,
        _argv: Address,
        required: c_int,
        provided: Out<c_int>,
    ) -> Result {
        init(required)?;
        provided.set(required)
    }

    fn Finalize() -> Result {
        // Libraries tidy up in these callbacks, with MPI still at their service.
        let clear = |comm: Handle<Comm>| comm.get()?.attributes.clear(comm.0);
        comm::WORLD.get()?;
        let result = clear(comm::SELF).and(clear(comm::WORLD)).and(job::leave(Model::World));
        request::tend_orphans();
        result
    }

    fn Initialized(flag: Out<c_int>) -> Result {
        flag.set(job::is_initialized().into())
    }

    fn Finalized(flag: Out<c_int>) -> Result {
        flag.set(job::is_finalized().into())
    }

    fn Abort(_comm: Handle<Comm>, code: c_int) -> Result {
        job::abort(code)
    }

    fn Query_thread(provided: Out<c_int>) -> Result {
        provided.set(threading()?.0)
    }

    fn Is_thread_main(flag: Out<c_int>) -> Result {
        flag.set((threading()?.1 == thread::current().id()).into())
    }

    fn Get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
        version.set(5)?;
        subversion.set(0)
    }

    fn Abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result {
        major.set(1)?;
        minor.set(0)
    }

    fn Abi_get_info(info: Out<Handle<Info>>) -> Result {
        let sizes = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
        info.create(Info::of(sizes.map(|key| (key, size_of::<i64>()))))
    }

    fn Abi_get_fortran_info(info: New<Info>) -> Result {
        FORTRAN_INFO.get().map_or(Ok(()), |known| info.create(known.clone()))
    }

    fn Abi_set_fortran_info(info: Handle<Info>) -> Result {
        FORTRAN_INFO.set(info.get()?.clone()).map_err(|_| Class::Abi.because("it is set already"))
    }

    fn Abi_get_fortran_booleans(
        size: c_int,
        yes: Array<u8>,
        no: Array<u8>,
        is_set: Out<c_int>,
    ) -> Result {
        let known = FORTRAN_BOOLEANS.lock().unwrap().get(&size).cloned();
        is_set.set(known.is_some().into())?;
        known
            .into_iter()
            .flatten()
            .zip([yes, no])
            .try_for_each(|(value, to)| to.fill(value.len(), value.into_iter()))
    }

    fn Abi_set_fortran_booleans(size: c_int, yes: Array<u8>, no: Array<u8>) -> Result {
        let (len, mut known) =
            (natural(size, Class::Arg, "the size")?, FORTRAN_BOOLEANS.lock().unwrap());
        if known.contains_key(&size) {
            return Err(Class::Abi.because("they are set already"));
        }
        known.insert(size, [yes.read(len)?.into(), no.read(len)?.into()]);
        Ok(())
    }

    fn Get_hw_resource_info(info: New<Info>) -> Result {
        info.create(Info::of([(communicators::HOST_RESOURCE, true)]))
    }

    fn Get_library_version(version: Text, len: Out<c_int>) -> Result {
        let text = concat!("unisono ", env!("CARGO_PKG_VERSION"));
        len.set(version.write(text, MAX_LIBRARY_VERSION_STRING)?)
    }

    fn Get_processor_name(name: Text, len: Out<c_int>) -> Result {
        len.set(name.write(rustix::system::uname().nodename().to_bytes(), MAX_PROCESSOR_NAME)?)
    }

    fn Pcontrol(_level: c_int) -> Result {
        Ok(())
    }

    fn Alloc_mem(size: isize, info: Handle<Info>, base: Out<Address>) -> Result {
        let buffer = Buffer::aligned(natural(size, Class::Arg, "the size")?, info.alignment()?)
            .map_err(Class::NoMem.of())?;
        // SAFETY: the buffer is kept until C frees it, and never looked into.
        let address = Address::of(unsafe { buffer.region() }.as_ptr());
        ALLOCATED.lock().unwrap().insert(address.0, buffer);
        base.set(address)
    }

    fn Free_mem(base: Address) -> Result {
        let buffer = ALLOCATED.lock().unwrap().remove(&base.0);
        if buffer.is_none() && base.0 != 0 {
            return Err(Class::Base.because("the address is not one that MPI_Alloc_mem gave"));
        }
        if failure::is_memory_at_risk() {
            std::mem::forget(buffer);
        }
        Ok(())
    }
);

export_plain!(
    fn Wtime() -> f64 {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        EPOCH.elapsed().as_secs_f64()
    }

    fn Wtick() -> f64 {
        let tick = rustix::time::clock_getres(rustix::time::ClockId::Monotonic);
        tick.tv_sec as f64 + tick.tv_nsec as f64 * 1e-9
    }

    fn Aint_add(base: isize, displacement: isize) -> isize {
        base.wrapping_add(displacement)
    }

    fn Aint_diff(first: isize, second: isize) -> isize {
        first.wrapping_sub(second)
    }
);

/// Every handle fits 32 bits.
macro_rules! conversions {
    ($($to:ident $from:ident,)*) => {$(
        export_plain!(
            fn $to(handle: usize) -> c_int {
                handle as c_int
            }

            fn $from(number: c_int) -> usize {
                number as u32 as usize
            }
        );
    )*};
}

conversions! {
    Comm_toint Comm_fromint, Errhandler_toint Errhandler_fromint, File_toint File_fromint,
    Group_toint Group_fromint, Info_toint Info_fromint, Message_toint Message_fromint,
    Op_toint Op_fromint, Request_toint Request_fromint, Session_toint Session_fromint,
    Type_toint Type_fromint, Win_toint Win_fromint,
}
