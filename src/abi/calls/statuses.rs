//! Reading and writing statuses.

use super::*;

fn get_elements<Count: Integer>(
    status: Out<Status>,
    datatype: Handle<Datatype>,
    count: Out<Count>,
) -> Result {
    count.set(Count::or_undefined(datatype.get()?.layout.elements_in(status.get().bytes())))
}

fn set_elements(status: Out<Status>, datatype: Handle<Datatype>, count: impl Integer) -> Result {
    let bytes = datatype.get()?.layout.bytes_in(count.length(Class::Count, "the count")?);
    status.set(status.get().with_bytes(bytes))
}

export_counted!(
    fn Get_count(status: Out<Status>, datatype: Handle<Datatype>, count: Out<Count>) -> Result {
        let (bytes, size) = (status.get().bytes(), datatype.get()?.layout.size);
        count.set(Count::or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
    }

    fn Get_elements(status: Out<Status>, datatype: Handle<Datatype>, count: Out<Count>) -> Result {
        get_elements(status, datatype, count)
    }

    fn Status_set_elements(
        status: Out<Status>,
        datatype: Handle<Datatype>,
        count: Count,
    ) -> Result {
        set_elements(status, datatype, count)
    }
);

export!(
    fn Get_elements_x(status: Out<Status>, datatype: Handle<Datatype>, count: Out<i64>) -> Result {
        get_elements(status, datatype, count)
    }

    fn Status_set_elements_x(
        status: Out<Status>,
        datatype: Handle<Datatype>,
        count: i64,
    ) -> Result {
        set_elements(status, datatype, count)
    }
);

macro_rules! fields {
    ($($field:ident: $get:ident $set:ident,)*) => {$(
        export!(
            fn $get(status: Out<Status>, value: Out<c_int>) -> Result {
                value.set(status.get().$field)
            }

            fn $set(status: Out<Status>, value: c_int) -> Result {
                let mut changed = status.get();
                changed.$field = value;
                status.set(changed)
            }
        );
    )*};
}

fields! {
    source: Status_get_source Status_set_source,
    tag: Status_get_tag Status_set_tag,
    error: Status_get_error Status_set_error,
    is_cancelled: Test_cancelled Status_set_cancelled,
}
