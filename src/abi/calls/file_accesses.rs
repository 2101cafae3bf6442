//! Reading and writing files. Only an ordered access needs the other ranks, so a collective one is
//! otherwise the same as one that is not.

use super::*;
use crate::abi::file::{At, File, Way};

fn access(file: &File, way: Way, at: At, items: Items, status: Statuses) -> Result {
    let (outcome, result) = file.transfer(way, at, items)?;
    status.put(outcome);
    result
}

fn start(file: &File, way: Way, at: At, items: Items, request: New<Pending>) -> Result {
    request.start_on(Some(file.errors.route()), || {
        let transfer = file.prepare(way, at, items)?;
        Ok(Operation::Other(Request::on_thread("unisono-file", || Ok(transfer.run().1))))
    })
}

fn begin(file: &File, way: Way, at: At, items: Items) -> Result {
    let mut split = file.split.lock().unwrap();
    if split.is_some() {
        return Err(Class::Io.because("a split collective is under way already"));
    }
    file.transfer(way, at, items).map(|ending| *split = Some(ending))
}

fn end(file: &File, status: Statuses) -> Result {
    let ending = file.split.lock().unwrap().take();
    let (outcome, result) =
        ending.ok_or_else(|| Class::Io.because("no split collective has begun"))?;
    status.put(outcome);
    result
}

/// Each row has the function that does it, the arguments before and after the buffer's, and the place.
macro_rules! accesses {
    ($($with:ident ($($offset:ident)?) ($($last:ident: $ty:ty)?) $at:expr, $read:ident $write:ident;)*) => {$(
        accesses!(@ $read Read $with ($($offset)?) ($($last: $ty)?) $at);
        accesses!(@ $write Write $with ($($offset)?) ($($last: $ty)?) $at);
    )*};
    (@ $name:ident $way:ident $with:ident ($($offset:ident)?) ($($last:ident: $ty:ty)?) $at:expr) => {
        export_counted!(fn $name(
            file: Handle<File>, $($offset: i64,)?
            buffer: Address, count: Count, datatype: Handle<Datatype>, $($last: $ty)?
        ) -> Result {
            $with(file.get()?, Way::$way, $at, Items::new(buffer, count, datatype)?, $($last)?)
        });
    };
}

accesses! {
    access () (status: Statuses) At::Own, File_read File_write;
    access () (status: Statuses) At::Own, File_read_all File_write_all;
    access (offset) (status: Statuses) At::Offset(offset), File_read_at File_write_at;
    access (offset) (status: Statuses) At::Offset(offset), File_read_at_all File_write_at_all;
    access () (status: Statuses) At::Shared, File_read_shared File_write_shared;
    access () (status: Statuses) At::Ordered, File_read_ordered File_write_ordered;
    start () (request: New<Pending>) At::Own, File_iread File_iwrite;
    start () (request: New<Pending>) At::Own, File_iread_all File_iwrite_all;
    start (offset) (request: New<Pending>) At::Offset(offset), File_iread_at File_iwrite_at;
    start (offset) (request: New<Pending>) At::Offset(offset), File_iread_at_all File_iwrite_at_all;
    start () (request: New<Pending>) At::Shared, File_iread_shared File_iwrite_shared;
    begin () () At::Own, File_read_all_begin File_write_all_begin;
    begin (offset) () At::Offset(offset), File_read_at_all_begin File_write_at_all_begin;
    begin () () At::Ordered, File_read_ordered_begin File_write_ordered_begin;
}

macro_rules! ends {
    ($($name:ident)*) => {$(
        export!(fn $name(file: Handle<File>, _buffer: Address, status: Statuses) -> Result {
            end(file.get()?, status)
        });
    )*};
}

ends! {
    File_read_all_end File_read_at_all_end File_read_ordered_end
    File_write_all_end File_write_at_all_end File_write_ordered_end
}
