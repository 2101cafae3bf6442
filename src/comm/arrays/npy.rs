//! NumPy's `.npy` file: its header, and where a block's elements lie in it. These calls block.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use half::f16;
use ndarray_npy::npy::header::{Header, Layout, ReadHeaderError};
use num_complex::Complex;

use crate::element::{Element, ElementType};
use crate::error::{Error, ErrorKind, Result};

/// NumPy refuses a longer header too.
const LONGEST_HEADER: usize = 10_000;
/// The magic string, the version, and the header's length in two bytes or four.
const PREFIX: usize = 12;
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// NumPy's name for an element type, without the byte order: `f8`.
#[derive(Clone, Copy)]
pub(super) struct Dtype {
    letter: char,
    pub size: usize,
}

impl Dtype {
    pub fn of<T: Element>() -> Result<Self> {
        macro_rules! letters {
            ($($letter:literal: $($ty:ty),*;)*) => {
                [$($((ElementType::of::<$ty>(), $letter),)*)*]
            };
        }
        let known = letters! {
            'u': u8, u16, u32, u64; 'i': i8, i16, i32, i64; 'f': f16, f32, f64;
            'c': Complex<f32>, Complex<f64>;
        };
        let found = known.into_iter().find(|(element, _)| *element == ElementType::of::<T>());
        let unknown = || format!("NumPy has no type for {}", std::any::type_name::<T>());
        let (ElementType { size, .. }, letter) = found.ok_or_else(|| Error::invalid(unknown()))?;
        Ok(Self { letter, size })
    }

    pub fn name(self) -> String {
        format!("{}{}", self.letter, self.size)
    }

    /// Changes the byte order of each number, of which a complex one has two.
    pub fn swap(self, bytes: &mut [u8]) {
        let number = if self.letter == 'c' { self.size / 2 } else { self.size };
        bytes.chunks_exact_mut(number).for_each(<[u8]>::reverse);
    }

    fn bytes_of(self, shape: &[usize]) -> Option<u64> {
        shape.iter().try_fold(self.size as u64, |bytes, &len| bytes.checked_mul(len as u64))
    }
}

fn failure(doing: &str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let doing = format!("{doing} {}", path.display());
    move |error| Error::io(&doing, error)
}

/// A file that is open for reading.
pub(super) struct Stored {
    pub contents: Contents,
    header: Header,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(failure("open", path))?;
        let mut start = Vec::new();
        let mut limited = (&file).take((PREFIX + LONGEST_HEADER) as u64);
        limited.read_to_end(&mut start).map_err(failure("read", path))?;
        let (header, data) = parse(&start)
            .map_err(|why| Error::new(ErrorKind::Encoding, format!("{} {why}", path.display())))?;
        Ok(Self { contents: Contents { file, path: path.into(), data }, header })
    }

    /// Callers allocate by it, so it has no more elements than the file has bytes.
    pub fn shape(&self) -> Result<&[usize]> {
        self.check_len(Dtype { letter: 'u', size: 1 }).map(|()| &self.header.shape[..])
    }

    /// The same for all who have opened one file, on any host. Devices and inodes are not.
    pub fn identity(&self) -> Result<(u64, i64, i64)> {
        self.metadata().map(|it| (it.len(), it.mtime(), it.mtime_nsec()))
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        self.contents.file.metadata().map_err(failure("read", &self.contents.path))
    }

    fn check_len(&self, dtype: Dtype) -> Result<()> {
        let (Contents { path, data, .. }, len) = (&self.contents, self.metadata()?.len());
        let bytes = dtype.bytes_of(&self.header.shape);
        let needed = bytes.map_or(u64::MAX, |bytes| bytes.saturating_add(*data));
        let why = || format!("{} is truncated: it has {len} bytes of {needed}", path.display());
        (len >= needed).then_some(()).ok_or_else(|| Error::new(ErrorKind::Encoding, why()))
    }

    pub fn is_column_major(&self) -> bool {
        self.header.layout.is_fortran()
    }

    /// Checks that it holds all of such an array, and tells whether in the other byte order.
    pub fn check(&self, dtype: Dtype, shape: &[usize]) -> Result<bool> {
        let Self { contents: Contents { path, .. }, header } = self;
        let refuse = |kind, why: String| Err(Error::new(kind, format!("{} {why}", path.display())));
        let (stored, wanted) = (&header.type_descriptor, dtype.name());
        let order = stored.as_string().and_then(|name| name.strip_suffix(&wanted));
        let Some(order @ ("<" | ">" | "|" | "=" | "")) = order else {
            return refuse(ErrorKind::Mismatch, format!("holds {stored}, not '{wanted}'"));
        };
        if header.shape != shape {
            let why = format!("has the shape {:?}, not {shape:?}", header.shape);
            return refuse(ErrorKind::Mismatch, why);
        }
        self.check_len(dtype)?;
        Ok(matches!(order, "<" | ">") && !order.starts_with(NATIVE_ORDER))
    }
}

/// The header and its length, or what is wrong with the file that starts so.
fn parse(start: &[u8]) -> Result<(Header, u64), String> {
    // The parser allocates what the file announces, and backtracks at every level of nesting.
    let (prefix, announced) = match start {
        [0x93, _, _, _, _, _, 1, _, a, b, ..] => (PREFIX - 2, [*a, *b, 0, 0]),
        [0x93, _, _, _, _, _, 2..=3, _, a, b, c, d, ..] => (PREFIX, [*a, *b, *c, *d]),
        _ => (0, [0; 4]),
    };
    let announced = u32::from_le_bytes(announced) as usize;
    if announced > LONGEST_HEADER {
        return Err(format!(
            "has a header of {announced} bytes, past the limit of {LONGEST_HEADER}"
        ));
    }
    let text = start.iter().skip(prefix).take(announced);
    if text.filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err("holds records, not plain numbers".into());
    }
    let mut reader = io::Cursor::new(start);
    match Header::from_reader(&mut reader) {
        Ok(header) => Ok((header, reader.position())),
        Err(ReadHeaderError::Io(_)) => Err("is truncated within its header".into()),
        Err(ReadHeaderError::Parse(why)) => Err(format!("is no .npy file: {why}")),
    }
}

/// The elements of an open file.
pub(super) struct Contents {
    file: File,
    path: PathBuf,
    /// Where they start.
    data: u64,
}

/// Which elements of a row-major array are one rank's.
pub(super) struct Block {
    pub shape: Vec<usize>,
    pub ranges: Vec<Range<usize>>,
    pub dtype: Dtype,
}

impl Block {
    /// The unbroken stretches of the array that hold `len` bytes of the block from element `first`
    /// on: where each is in the array, and in those bytes.
    fn stretches(&self, first: usize, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let axes = || self.ranges.iter().zip(&self.shape).rev();
        let whole = axes().take_while(|(range, len)| range.len() == **len).count();
        let run: usize = axes().take(whole + 1).map(|(range, _)| range.len()).product();
        let (size, mut done) = (self.dtype.size, 0);
        std::iter::from_fn(move || {
            let mut rest = (done < len).then_some(first + done / size)?;
            let bytes = done..len.min(done + (run - rest % run) * size);
            let (mut offset, mut stride) = (0, size as u64);
            for (range, &len) in axes() {
                offset += (range.start + rest % range.len()) as u64 * stride;
                (rest, stride) = (rest / range.len(), stride * len as u64);
            }
            done = bytes.end;
            Some((offset, bytes))
        })
    }
}

impl Contents {
    /// Reads the elements of `block` from number `first` on.
    pub fn read(&self, block: &Block, first: usize, bytes: &mut [u8]) -> Result<()> {
        let mut stretches = block.stretches(first, bytes.len());
        stretches
            .try_for_each(|(at, part)| self.file.read_exact_at(&mut bytes[part], self.data + at))
            .map_err(failure("read", &self.path))
    }

    pub fn write(&self, block: &Block, first: usize, bytes: &[u8]) -> Result<()> {
        let mut stretches = block.stretches(first, bytes.len());
        stretches
            .try_for_each(|(at, part)| self.file.write_all_at(&bytes[part], self.data + at))
            .map_err(failure("write", &self.path))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(failure("write", &self.path))
    }

    /// Opens the [`Draft`] for `path` that another rank has made.
    pub fn of_draft(path: &Path, token: u64) -> Result<Self> {
        let path = draft_path(&resolved(path), token);
        let doing = "write to a folder that all ranks must share: cannot open";
        let mut file =
            File::options().read(true).write(true).open(&path).map_err(failure(doing, &path))?;
        // Only the header is asked for: the other ranks may be writing what follows.
        Header::from_reader(&mut file).map_err(io::Error::other).map_err(failure("read", &path))?;
        let data = file.stream_position().map_err(failure("read", &path))?;
        Ok(Self { file, path, data })
    }
}

/// A file beside its final place, which is removed unless it is published.
pub(super) struct Draft {
    path: PathBuf,
    target: PathBuf,
    /// Its lock tells other writers that the draft is not stale.
    file: File,
}

/// A symbolic link is to stay one, even if it leads to no file yet.
fn resolved(path: &Path) -> PathBuf {
    // Linux's limit. In a cycle, the result is a link still.
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.into()), follow).take(MOST_LINKS + 1).last().unwrap_or_default()
}

/// The token keeps a rank from writing to what an earlier job left, on a disk of its own.
fn draft_path(target: &Path, token: u64) -> PathBuf {
    target.with_file_name(OsString::from_iter([
        target.file_name().unwrap_or_default(),
        format!(".{token:016x}.partial").as_ref(),
    ]))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

impl Draft {
    pub fn create(path: &Path, token: u64, dtype: Dtype, shape: &[usize]) -> Result<Self> {
        let target = resolved(path);
        if fs::symlink_metadata(&target).is_ok_and(|old| !old.is_file()) {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        Self::remove_stale(&target);
        let order = if dtype.size == 1 { '|' } else { NATIVE_ORDER };
        let type_descriptor = format!("'{order}{}'", dtype.name()).parse().expect("it is a string");
        let header = Header { type_descriptor, layout: Layout::Standard, shape: shape.into() };
        let header = header.to_bytes().ok().filter(|header| header.len() <= LONGEST_HEADER);
        let len = dtype.bytes_of(shape).filter(|&len| len < 1 << 62);
        let Some((header, len)) = header.zip(len) else {
            return Err(Error::new(ErrorKind::Limit, "the shape is too large for a file"));
        };
        let draft = draft_path(&target, token);
        let file = File::create_new(&draft).map_err(failure("create a file beside", path))?;
        // Where the file system has no locks, no draft is taken for stale either.
        _ = file.try_lock();
        let draft = Self { path: draft, target, file };
        let file = &draft.file;
        let permissions = fs::metadata(&draft.target).map(|old| old.permissions());
        file.write_all_at(&header, 0)
            .and_then(|()| file.set_len(header.len() as u64 + len))
            .and_then(|()| permissions.map_or(Ok(()), |old| file.set_permissions(old)))
            .and_then(|()| file.sync_all())
            .map_err(failure("write", &draft.path))?;
        Ok(draft)
    }

    /// The drafts of jobs that crashed.
    fn remove_stale(target: &Path) {
        for entry in fs::read_dir(folder_of(target)).into_iter().flatten().flatten() {
            let name = PathBuf::from(entry.file_name());
            let token = name.file_stem().and_then(|stem| Path::new(stem).extension()?.to_str());
            let draft = token.and_then(|it| u64::from_str_radix(it, 16).ok());
            if draft.is_some_and(|it| draft_path(target, it).file_name() == Some(name.as_ref()))
                && File::options()
                    .write(true)
                    .open(entry.path())
                    .is_ok_and(|it| it.try_lock().is_ok())
            {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn publish(self) -> Result<()> {
        fs::rename(&self.path, &self.target)
            .and_then(|()| File::open(folder_of(&self.target))?.sync_all())
            .map_err(failure("replace", &self.target))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After the renaming there is nothing to remove.
        _ = fs::remove_file(&self.path);
    }
}
