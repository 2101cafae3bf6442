//! The numbers that the standard fixes, other than handles and error classes.

use std::ffi::c_int;

pub const ANY_SOURCE: c_int = -1;
pub const ANY_TAG: c_int = -2;
pub const PROC_NULL: c_int = -3;
pub const ROOT: c_int = -4;
pub const UNDEFINED: c_int = -32766;

pub const THREAD_SINGLE: c_int = 0;
pub const THREAD_FUNNELED: c_int = 1024;
pub const THREAD_SERIALIZED: c_int = 2048;
pub const THREAD_MULTIPLE: c_int = 4096;

pub const ORDER_C: c_int = 12;
pub const ORDER_FORTRAN: c_int = 15;

pub const DISTRIBUTE_NONE: c_int = 16;
pub const DISTRIBUTE_BLOCK: c_int = 17;
pub const DISTRIBUTE_CYCLIC: c_int = 18;
pub const DISTRIBUTE_DFLT_DARG: c_int = 19;

pub const TYPECLASS_LOGICAL: c_int = 191;
pub const TYPECLASS_INTEGER: c_int = 192;
pub const TYPECLASS_REAL: c_int = 193;
pub const TYPECLASS_COMPLEX: c_int = 194;

pub const MODE_APPEND: c_int = 1;
pub const MODE_CREATE: c_int = 2;
pub const MODE_DELETE_ON_CLOSE: c_int = 4;
pub const MODE_EXCL: c_int = 8;
pub const MODE_RDONLY: c_int = 16;
pub const MODE_RDWR: c_int = 32;
pub const MODE_SEQUENTIAL: c_int = 64;
pub const MODE_WRONLY: c_int = 256;

pub const SEEK_CUR: c_int = 401;
pub const SEEK_END: c_int = 402;
pub const SEEK_SET: c_int = 403;
pub const DISPLACEMENT_CURRENT: i64 = -1;

pub const IDENT: c_int = 201;
pub const CONGRUENT: c_int = 202;
pub const SIMILAR: c_int = 203;
pub const UNEQUAL: c_int = 204;

pub const CART: c_int = 211;
pub const GRAPH: c_int = 212;
pub const DIST_GRAPH: c_int = 213;

pub const COMM_TYPE_SHARED: c_int = 221;
pub const COMM_TYPE_HW_UNGUIDED: c_int = 222;
pub const COMM_TYPE_HW_GUIDED: c_int = 223;
pub const COMM_TYPE_RESOURCE_GUIDED: c_int = 224;

pub const LOCK_EXCLUSIVE: c_int = 301;
pub const LOCK_SHARED: c_int = 302;
pub const WIN_FLAVOR_CREATE: c_int = 311;
pub const WIN_FLAVOR_ALLOCATE: c_int = 312;
pub const WIN_FLAVOR_DYNAMIC: c_int = 313;
pub const WIN_FLAVOR_SHARED: c_int = 314;
pub const WIN_UNIFIED: c_int = 321;
pub const MODE_NOCHECK: c_int = 1024;
pub const MODE_NOPRECEDE: c_int = 2048;
pub const MODE_NOPUT: c_int = 4096;
pub const MODE_NOSTORE: c_int = 8192;
pub const MODE_NOSUCCEED: c_int = 16384;

pub const TAG_UB: c_int = 501;
pub const IO: c_int = 502;
pub const HOST: c_int = 503;
pub const WTIME_IS_GLOBAL: c_int = 504;
pub const APPNUM: c_int = 505;
pub const LASTUSEDCODE: c_int = 506;
pub const UNIVERSE_SIZE: c_int = 507;

pub const WIN_BASE: c_int = 601;
pub const WIN_DISP_UNIT: c_int = 602;
pub const WIN_SIZE: c_int = 603;
pub const WIN_CREATE_FLAVOR: c_int = 604;
pub const WIN_MODEL: c_int = 605;

pub const ERR_LASTCODE: c_int = 0x3fff;

// Each counts the terminating zero.
pub const MAX_ERROR_STRING: usize = 512;
pub const MAX_INFO_KEY: usize = 256;
pub const MAX_INFO_VAL: usize = 1024;
pub const MAX_LIBRARY_VERSION_STRING: usize = 8192;
pub const MAX_OBJECT_NAME: usize = 128;
pub const MAX_PROCESSOR_NAME: usize = 256;
pub const MAX_DATAREP_STRING: usize = 128;
pub const MAX_PORT_NAME: usize = 1024;
