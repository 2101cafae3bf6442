//! Errors as C sees them: a class, a code that leads back to the message, and a handler to tell.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::constants::ERR_LASTCODE;
use crate::error::{Error, ErrorKind};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// The standard's error classes that this library raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Tag = 4,
    Comm = 5,
    Rank = 6,
    Request = 7,
    Root = 8,
    Group = 9,
    Op = 10,
    Topology = 11,
    Dims = 12,
    Arg = 13,
    Truncate = 15,
    Other = 16,
    Intern = 17,
    InStatus = 19,
    Access = 20,
    Amode = 21,
    Assert = 22,
    BadFile = 23,
    Base = 24,
    Conversion = 25,
    Disp = 26,
    DupDatarep = 27,
    FileExists = 28,
    File = 30,
    InfoKey = 31,
    InfoNokey = 32,
    InfoValue = 33,
    Info = 34,
    Io = 35,
    Keyval = 36,
    Locktype = 37,
    Name = 38,
    NoMem = 39,
    NotSame = 40,
    NoSpace = 41,
    NoSuchFile = 42,
    Port = 43,
    Quota = 44,
    ReadOnly = 45,
    RmaAttach = 46,
    RmaRange = 48,
    RmaShared = 49,
    RmaSync = 50,
    Service = 51,
    Size = 52,
    Spawn = 53,
    UnsupportedDatarep = 54,
    UnsupportedOperation = 55,
    Win = 56,
    RmaFlavor = 57,
    ProcAborted = 58,
    ValueTooLarge = 59,
    Session = 60,
    Errhandler = 61,
    Abi = 62,
    Revoked = 103,
}

/// What follows `MPI_ERR_` in the name of each class, from 1 on.
const CLASS_NAMES: &str = "BUFFER COUNT TYPE TAG COMM RANK REQUEST ROOT GROUP OP TOPOLOGY DIMS ARG \
    UNKNOWN TRUNCATE OTHER INTERN PENDING IN_STATUS ACCESS AMODE ASSERT BAD_FILE BASE CONVERSION \
    DISP DUP_DATAREP FILE_EXISTS FILE_IN_USE FILE INFO_KEY INFO_NOKEY INFO_VALUE INFO IO KEYVAL \
    LOCKTYPE NAME NO_MEM NOT_SAME NO_SPACE NO_SUCH_FILE PORT QUOTA READ_ONLY RMA_ATTACH \
    RMA_CONFLICT RMA_RANGE RMA_SHARED RMA_SYNC SERVICE SIZE SPAWN UNSUPPORTED_DATAREP \
    UNSUPPORTED_OPERATION WIN RMA_FLAVOR PROC_ABORTED VALUE_TOO_LARGE SESSION ERRHANDLER ABI";

/// Classes that the header has, but that no failure takes. Their low bits are no other class's.
const FAILURE_PENDING: c_int = 102;
const FIRST_TOOLS_CLASS: c_int = 1001;
const LAST_TOOLS_CLASS: c_int = 1018;

/// A code has its class in this many low bits, and above them a serial number that is not zero.
const CLASS_BITS: u32 = 7;
/// The serial numbers that fit below `MPI_ERR_LASTCODE`.
const SERIALS: c_int = 127;

/// The codes and messages of the latest failures, oldest first.
static RECENT: Mutex<Vec<(c_int, String)>> = Mutex::new(Vec::new());
/// The class and the message of each code that the program has added. A class is its own.
pub static ADDED: Mutex<BTreeMap<c_int, (c_int, String)>> = Mutex::new(BTreeMap::new());
static KNOWS_OF_REVOCATION: AtomicBool = AtomicBool::new(false);
static IS_MEMORY_AT_RISK: AtomicBool = AtomicBool::new(false);

/// Whom to tell of a failure: the handles of a communicator or window, and of its error handler.
#[derive(Clone, Copy)]
pub struct Route {
    pub object: usize,
    pub handler: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure(Box<Details>);

#[derive(Clone, Serialize, Deserialize)]
struct Details {
    class: Class,
    cause: String,
    /// What one of the program's callbacks returned.
    #[serde(skip)]
    code: Option<c_int>,
    #[serde(skip)]
    route: Option<Route>,
}

impl Class {
    #[cold]
    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure(Box::new(Details { class: self, cause: cause.into(), code: None, route: None }))
    }

    /// Puts an error of the core in this class.
    pub fn of(self) -> impl Fn(Error) -> Failure {
        move |error| self.because(error.cause())
    }
}

/// What a callback has returned.
pub fn returned(code: c_int) -> Result {
    let cause = || format!("a callback returned the error code {code}");
    let failure = || Details { class: Class::Other, cause: cause(), code: Some(code), route: None };
    if code == 0 { Ok(()) } else { Err(Failure(Box::new(failure()))) }
}

impl Failure {
    /// For a call whose arguments do not lead to the right handler.
    #[cold]
    pub fn routed(mut self, route: Route) -> Self {
        self.0.route = Some(route);
        self
    }

    pub fn route(&self) -> Option<Route> {
        self.0.route
    }

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// A code for which [`message_of`] gives `context` and the cause.
    pub fn code(&self, context: &str) -> c_int {
        if let Some(code) = self.0.code {
            return code;
        }
        let mut recent = RECENT.lock().unwrap();
        let serial = recent.last().map_or(0, |(code, _)| code >> CLASS_BITS) % SERIALS + 1;
        let code = serial << CLASS_BITS | self.0.class as c_int;
        recent.retain(|(earlier, _)| earlier >> CLASS_BITS != serial);
        recent.push((code, format!("{context}: {}", self.0.cause)));
        code
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let class = match error.kind() {
            ErrorKind::InvalidArgument => return Class::Arg.because(error.cause()),
            ErrorKind::BufferTooSmall => return Class::Truncate.because(error.cause()),
            ErrorKind::Mismatch => Class::NotSame,
            ErrorKind::PeerFailed | ErrorKind::PeerLeft => Class::ProcAborted,
            ErrorKind::Revoked => Class::Revoked,
            ErrorKind::Limit => Class::NoMem,
            ErrorKind::OperatorPanicked | ErrorKind::Protocol => Class::Intern,
            _ => Class::Other,
        };
        KNOWS_OF_REVOCATION.fetch_or(class == Class::Revoked, Relaxed);
        IS_MEMORY_AT_RISK.store(true, Relaxed);
        class.because(error.cause())
    }
}

/// Whether any call has failed because its communicator was revoked.
#[inline(always)]
pub fn knows_of_revocation() -> bool {
    KNOWS_OF_REVOCATION.load(Relaxed)
}

/// Whether an operation has failed under way, so that a peer may still be using its memory.
pub fn is_memory_at_risk() -> bool {
    IS_MEMORY_AT_RISK.load(Relaxed)
}

/// The class of `code`, and its name.
pub fn class_of(code: c_int) -> Result<(c_int, String)> {
    if let Some(added) = ADDED.lock().unwrap().get(&code) {
        return Ok(added.clone());
    }
    let class = match code {
        ERR_LASTCODE | FIRST_TOOLS_CLASS..=LAST_TOOLS_CLASS => code,
        _ => code & ((1 << CLASS_BITS) - 1),
    };
    let name = match (code, code >> CLASS_BITS) {
        (0, _) => Some("MPI_SUCCESS".to_owned()),
        (ERR_LASTCODE, _) => Some("MPI_ERR_LASTCODE".to_owned()),
        (FAILURE_PENDING, _) => Some("MPIX_ERR_PROC_FAILED_PENDING".to_owned()),
        (FIRST_TOOLS_CLASS..=LAST_TOOLS_CLASS, _) => Some(format!("MPI_T error {code}")),
        (_, 0..=SERIALS) if class == Class::Revoked as c_int => Some("MPIX_ERR_REVOKED".to_owned()),
        (_, 0..=SERIALS) if class > 0 => {
            CLASS_NAMES.split(' ').nth(class as usize - 1).map(|name| format!("MPI_ERR_{name}"))
        }
        _ => None,
    };
    Ok((class, name.ok_or_else(|| Class::Arg.because(format!("{code} is not an error code")))?))
}

/// The message of a recent failure, and for any other code the name of its class.
pub fn message_of(code: c_int) -> Result<String> {
    let (_, class) = class_of(code)?;
    Ok(match RECENT.lock().unwrap().iter().find(|(recent, _)| *recent == code) {
        Some((_, message)) => format!("{message} ({class})"),
        None => class,
    })
}

/// Turns a panic into a failure.
#[inline(always)]
pub fn contain(run: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let literal = panic.downcast_ref::<&str>().copied();
    let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
    Class::Intern.because(format!("the library panicked: {}", message.unwrap_or("(no message)")))
}
