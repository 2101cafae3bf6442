//! Attaching, flushing and detaching the buffers of buffered sends.

use super::*;
use crate::abi::argument::Argument;
use crate::abi::buffered::Holder;
use crate::abi::session::Session;

fn detach<Count: Integer>(holder: Holder, address: Out<Address>, size: Out<Count>) -> Result {
    let (start, len) = holder.detach()?;
    address.set(start).and(size.set(Count::or_undefined(len)))
}

macro_rules! buffers {
    ($($attach:ident $detach:ident $flush:ident $twin:ident ($($object:ident: $ty:ty)?) $holder:expr;)*) => {$(
        export_counted!(
            fn $attach($($object: $ty,)? buffer: Address, size: Count) -> Result {
                $holder?.attach(buffer, size.length(Class::Arg, "the size")?)
            }

            fn $detach($($object: $ty,)? buffer: Out<Address>, size: Out<Count>) -> Result {
                detach($holder?, buffer, size)
            }
        );
        export!(
            fn $flush($($object: $ty)?) -> Result {
                Ok($holder?.flush().wait()?)
            }

            fn $twin($($object: $ty,)? request: New<Pending>) -> Result {
                request.start_on(None$(.or($object.route()))?, || Ok(Operation::Plain($holder?.flush())))
            }
        );
    )*};
}

buffers! {
    Buffer_attach Buffer_detach Buffer_flush Buffer_iflush () Result::Ok(Holder::Process);
    Comm_attach_buffer Comm_detach_buffer Comm_flush_buffer Comm_iflush_buffer
        (comm: Handle<Comm>) Holder::of(comm, Holder::Comm);
    Session_attach_buffer Session_detach_buffer Session_flush_buffer Session_iflush_buffer
        (session: Handle<Session>) Holder::of(session, Holder::Session);
}
