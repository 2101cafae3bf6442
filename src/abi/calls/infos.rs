//! Info objects.

use std::ffi::c_char;

use super::*;

fn key_of(key: Text) -> Result<Vec<u8>> {
    let key = key.read();
    if key.is_empty() || key.len() >= MAX_INFO_KEY {
        let (most, len) = (MAX_INFO_KEY - 1, key.len());
        return Err(Class::InfoKey.because(format!("a key has 1 to {most} bytes, not {len}")));
    }
    Ok(key)
}

/// Sets `flag`, and shows the value to `found` if there is one.
fn look_up(
    info: Handle<Info>,
    key: Text,
    flag: Out<c_int>,
    found: impl FnOnce(Vec<u8>) -> Result,
) -> Result {
    let value = info.get()?.value(&key_of(key)?);
    flag.set(value.is_some().into())?;
    value.map_or(Ok(()), found)
}

export!(
    fn Info_create(info: Out<Handle<Info>>) -> Result {
        info.create(Info::default())
    }

    fn Info_dup(info: Handle<Info>, new: Out<Handle<Info>>) -> Result {
        new.create(info.get()?.clone())
    }

    fn Info_create_env(_argc: c_int, _argv: Address, info: New<Info>) -> Result {
        info.create(Info::of_environment())
    }

    fn Info_free(info: Out<Handle<Info>>) -> Result {
        info.free().map(drop)
    }

    fn Info_set(info: Handle<Info>, key: Text, value: Text) -> Result {
        let (info, key, value) = (info.get()?, key_of(key)?, value.read());
        if value.len() >= MAX_INFO_VAL {
            let cause = format!("a value has at most {} bytes", MAX_INFO_VAL - 1);
            return Err(Class::InfoValue.because(cause));
        }
        info.set(key, value);
        Ok(())
    }

    fn Info_delete(info: Handle<Info>, key: Text) -> Result {
        let (key, mut entries) = (key_of(key)?, info.get()?.entries());
        let position = entries.iter().position(|(known, _)| *known == key).ok_or_else(|| {
            Class::InfoNokey.because(format!("there is no key {}", String::from_utf8_lossy(&key)))
        })?;
        entries.remove(position);
        Ok(())
    }

    fn Info_get(
        info: Handle<Info>,
        key: Text,
        len: c_int,
        value: Text,
        flag: Out<c_int>,
    ) -> Result {
        let room = natural(len, Class::Arg, "the length")? + 1;
        look_up(info, key, flag, |found| value.write(found, room).map(drop))
    }

    fn Info_get_string(
        info: Handle<Info>,
        key: Text,
        len: Out<c_int>,
        value: Array<c_char>,
        flag: Out<c_int>,
    ) -> Result {
        let room = natural(len.get(), Class::Arg, "the length")?;
        look_up(info, key, flag, |found| {
            value.write_text(&found, room)?;
            len.set(found.len() as c_int + 1)
        })
    }

    fn Info_get_valuelen(
        info: Handle<Info>,
        key: Text,
        len: Out<c_int>,
        flag: Out<c_int>,
    ) -> Result {
        look_up(info, key, flag, |found| len.set(found.len() as c_int))
    }

    fn Info_get_nkeys(info: Handle<Info>, count: Out<c_int>) -> Result {
        count.set(info.get()?.entries().len() as c_int)
    }

    fn Info_get_nthkey(info: Handle<Info>, number: c_int, key: Text) -> Result {
        let entries = info.get()?.entries();
        let (found, _) = &entries[index(number, entries.len(), Class::Arg, "key")?];
        key.write(found, MAX_INFO_KEY).map(drop)
    }
);
