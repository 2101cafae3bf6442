//! Packing by hand, as the library does or in `external32`.

use super::*;
use crate::abi::datatype::BYTE;

/// The next `bytes` of a buffer of packed data, past which `position` moves.
fn advance<Count: Integer>(
    packed: Address,
    size: Count,
    position: Out<Count>,
    bytes: usize,
) -> Result<Region> {
    let start = position.get().length(Class::Arg, "the position")?;
    let whole = Loan::default().input(&[Items::new(packed, size, BYTE)?])?;
    let part = whole.get(start..start + bytes).ok_or_else(|| {
        Class::Truncate
            .because(format!("{bytes} bytes from {start} on do not fit {} bytes", whole.len()))
    })?;
    position.set(Count::or_undefined(start + bytes)).map(|()| part)
}

fn external_bytes(
    representation: Text,
    count: usize,
    layout: &crate::abi::datatype::Layout,
) -> Result<usize> {
    if representation.read() != b"external32" {
        return Err(Class::UnsupportedDatarep.because("only external32 can be packed"));
    }
    layout.bytes_of(count).map(|_| count * layout.external_size())
}

export_counted!(
    fn Pack(
        data: Address,
        count: Count,
        datatype: Handle<Datatype>,
        packed: Address,
        size: Count,
        position: Out<Count>,
        comm: Handle<Comm>,
    ) -> Result {
        let items = comm.get().and(Items::new(data, count, datatype))?;
        let packed = advance(packed, size, position, items.bytes())?;
        // SAFETY: by C the values are there.
        unsafe { items.layout.pack(data, items.count, packed) };
        Ok(())
    }

    fn Unpack(
        packed: Address,
        size: Count,
        position: Out<Count>,
        data: Address,
        count: Count,
        datatype: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Result {
        let items = comm.get().and(Items::new(data, count, datatype))?;
        let packed = advance(packed, size, position, items.bytes())?;
        // SAFETY: by C the room is there.
        unsafe { items.layout.unpack(packed, data, items.count) };
        Ok(())
    }

    fn Pack_size(
        count: Count,
        datatype: Handle<Datatype>,
        comm: Handle<Comm>,
        size: Out<Count>,
    ) -> Result {
        let layout = &comm.get().and(datatype.get())?.layout;
        let bytes = layout.bytes_of(count.length(Class::Count, "the count")?)?;
        size.set(Count::or_undefined(bytes))
    }

    fn Pack_external(
        representation: Text,
        data: Address,
        count: Count,
        datatype: Handle<Datatype>,
        packed: Address,
        size: i64,
        position: Out<i64>,
    ) -> Result {
        let (items, mut loan) = (Items::new(data, count, datatype)?, Loan::default());
        let external = advance(
            packed,
            size,
            position,
            external_bytes(representation, items.count, items.layout)?,
        )?;
        items.layout.externalize(loan.input(&[items])?, external);
        Ok(())
    }

    fn Unpack_external(
        representation: Text,
        packed: Address,
        size: i64,
        position: Out<i64>,
        data: Address,
        count: Count,
        datatype: Handle<Datatype>,
    ) -> Result {
        let (items, mut loan) = (Items::new(data, count, datatype)?, Loan::default());
        let external = advance(
            packed,
            size,
            position,
            external_bytes(representation, items.count, items.layout)?,
        )?;
        items.layout.internalize(external, loan.output(&[items])?);
        loan.settle();
        Ok(())
    }

    fn Pack_external_size(
        representation: Text,
        count: Count,
        datatype: Handle<Datatype>,
        size: Out<i64>,
    ) -> Result {
        let count = count.length(Class::Count, "the count")?;
        size.set(external_bytes(representation, count, &datatype.get()?.layout)? as i64)
    }
);
