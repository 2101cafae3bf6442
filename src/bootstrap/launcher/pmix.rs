//! Open MPI's `mpirun`, whose variables do not name rank 0's host. Its PMIx server knows, but has
//! no public wire protocol, so the client library that came with it is loaded to ask.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use crate::bootstrap::star::failure;
use crate::bootstrap::venue::Venue;
use crate::config::Variables;
use crate::error::Result;

// These and the types below are from the PMIx standard's ABI.
const LIBRARY: &str = "libpmix.so.2";
const HOSTNAME: &CStr = c"pmix.hname";
const SUCCESS: c_int = 0;
const STRING: u16 = 3;

#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// The start of a `pmix_value_t`, as it is when it holds a string.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
}

type Init = unsafe extern "C" fn(*mut Process, *mut c_void, usize) -> c_int;
type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const c_void,
    usize,
    *mut *mut Value,
) -> c_int;
type Finalize = unsafe extern "C" fn(*const c_void, usize) -> c_int;

pub(super) fn host_of_rank_zero(variables: &Variables) -> Result<Venue> {
    let beside_mpirun = variables.text("OMPI_LIBDIR_LOC")?.map(|path| format!("{path}/{LIBRARY}"));
    let library =
        beside_mpirun.as_deref().and_then(Library::load).or_else(|| Library::load(LIBRARY));
    let library = library.ok_or_else(|| format!("{LIBRARY} cannot be loaded"));
    match library.and_then(|library| library.host_of(0)) {
        Ok(host) => Ok(Venue::on(&host)),
        Err(why) => Err(failure(format!(
            "cannot ask mpirun where rank 0 runs, as {why}: \
             name that host with `mpirun -x UNISONO_COORDINATOR=HOST`"
        ))),
    }
}

struct Library {
    init: Init,
    get: Get,
    finalize: Finalize,
}

impl Library {
    fn load(path: &str) -> Option<Self> {
        let path = CString::new(path).ok()?;
        // SAFETY: the names are C strings, the standard fixes these functions' signatures, and the
        // library is never unloaded. Its plugins need its symbols to be global.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            if library.is_null() {
                return None;
            }
            let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
            Some(Self {
                init: std::mem::transmute::<*mut c_void, Option<Init>>(find(c"PMIx_Init"))?,
                get: std::mem::transmute::<*mut c_void, Option<Get>>(find(c"PMIx_Get"))?,
                finalize: std::mem::transmute::<*mut c_void, Option<Finalize>>(find(
                    c"PMIx_Finalize",
                ))?,
            })
        }
    }

    fn host_of(&self, rank: u32) -> Result<String, String> {
        let mut process = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: `process` is a valid place for the answer, and there are no options.
        let status = unsafe { (self.init)(&mut process, null_mut(), 0) };
        if status != SUCCESS {
            return Err(format!("PMIx_Init returned {status}"));
        }
        process.rank = rank;
        let mut value = null_mut();
        // SAFETY: the library is initialised. `value` stays null or points to a value that is ours
        // to keep, and whose string is read only if its kind says that it has one. Its few bytes
        // are not freed, since older libraries have only a macro for that.
        unsafe {
            let status = (self.get)(&process, HOSTNAME.as_ptr(), null(), 0, &mut value);
            let host = value
                .as_ref()
                .filter(|value| {
                    status == SUCCESS && value.kind == STRING && !value.string.is_null()
                })
                .map(|value| CStr::from_ptr(value.string).to_string_lossy().into_owned());
            (self.finalize)(null(), 0);
            host.ok_or_else(|| format!("PMIx_Get returned {status}"))
        }
    }
}
